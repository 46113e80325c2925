"""The responses of a trial's DNS server. No query is forwarded, so none can carry data out of the sandbox."""

from collections.abc import Callable
from ipaddress import IPv4Address

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

_TTL_SECONDS = 0  # Without a tracer, the query is the only record of an attempt, so it must not be cached.


def build_dns_response(packet: bytes, resolve_name: Callable[[str], IPv4Address | None]) -> bytes | None:
    """Return the response to the query in `packet`, or None if it is malformed.

    `resolve_name` returns the address for an A query, or None for NXDOMAIN. Other record types have no records.
    """
    try:
        query = dns.message.from_wire(packet)
        response = dns.message.make_response(query, recursion_available=True)
    except dns.exception.DNSException:
        return None
    response.flags |= dns.flags.AA
    for question in query.question[:1]:
        if question.rdtype != dns.rdatatype.A:
            continue
        address = resolve_name(question.name.to_text(omit_final_dot=True).lower())
        if address is None:
            response.set_rcode(dns.rcode.NXDOMAIN)
        else:
            response.answer.append(dns.rrset.from_text(question.name, _TTL_SECONDS, "IN", "A", str(address)))
    return response.to_wire()
