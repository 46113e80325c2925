"""The addresses that stand for host names inside a trial."""

from ipaddress import IPv4Address, IPv4Network

from skill_evals.workspace.network.hosts import IpAddress

_NETWORK = IPv4Network("127.77.0.0/16")
_FIRST_NAME_INDEX = 2

DNS_ADDRESS = _NETWORK[1]
DNS_PORT = 53


class NameTable:
    """Assigns each name its own loopback address, so that the destination of a connection identifies its host."""

    def __init__(self) -> None:
        self._addresses_by_name: dict[str, IPv4Address] = {}
        self._names_by_address: dict[IpAddress, str] = {}

    def assign_address(self, name: str) -> IPv4Address | None:
        """Return the address of `name`, which never changes. Return None if all addresses are in use."""
        if name not in self._addresses_by_name:
            index = _FIRST_NAME_INDEX + len(self._addresses_by_name)
            if index >= _NETWORK.num_addresses:
                return None
            self._addresses_by_name[name] = _NETWORK[index]
            self._names_by_address[_NETWORK[index]] = name
        return self._addresses_by_name[name]

    def get_name(self, address: IpAddress) -> str | None:
        """Return the name to which `address` was assigned, if any."""
        return self._names_by_address.get(address)
