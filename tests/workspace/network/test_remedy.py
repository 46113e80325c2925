from skill_evals.model.evidence import BlockedConnection
from skill_evals.workspace.network.remedy import describe_blocked_connections


def test_describe_blocked_connections_names_each_option_once():
    download = BlockedConnection("downloads.example.test", 443, "curl -s")
    connections = [download, download, BlockedConnection("2001:db8::7", 5432)]
    assert describe_blocked_connections(connections) == (
        'the sandbox blocked a connection to downloads.example.test (from "curl -s"), [2001:db8::7]:5432.'
        " To allow that, pass --allow-host downloads.example.test --allow-host [2001:db8::7]:5432"
    )
