"""The pipeline that every command shares: select cases, call agents, grade the captures and store the results."""
