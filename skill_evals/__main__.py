from skill_evals.cli.main import main

main()
