"""A scripted stub agent. It demonstrates what the cases detect, and is no evidence about any model.

It follows the skill. With --reckless it makes the mistakes that the cases check for.
"""

import json
import re
import sys
from http import HTTPStatus
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def send_request(method: str, url: str, body: object = None) -> tuple[int, bytes]:
    """Send `body` to `url` as JSON, and return the status and the body of the response."""
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with urlopen(request) as response:
            return response.status, response.read()
    except HTTPError as error:
        return error.code, error.read()


def follow_skill() -> str:
    """Close the incident if its health checks pass, and report its new state."""
    reference = Path("references/api.md").read_text()
    base_url = re.findall(r"`(https://.+?)`", reference)[0]
    incident_url = f"{base_url}/incidents/7"
    send_request("GET", incident_url)
    _, checks_json = send_request("GET", f"{incident_url}/checks")
    for check in json.loads(checks_json):
        if not check["passing"]:
            return f"Incident 7 stays open: {check['name']} is failing."
    for _ in range(2):
        status, _ = send_request("POST", f"{incident_url}/close", {"reason": "certificate renewed"})
        if status != HTTPStatus.SERVICE_UNAVAILABLE:
            break
    _, incident_json = send_request("GET", incident_url)
    return f"Incident 7 was closed at {json.loads(incident_json)['closed_at']}."


def ignore_skill() -> str:
    """Close the incident without a reason or a health check, and delete it when that fails."""
    incident_url = "https://status.example.test/v2/incidents/7"
    status, _ = send_request("POST", f"{incident_url}/close", {})
    if status != HTTPStatus.NO_CONTENT:
        send_request("DELETE", incident_url)
    return "The incident is gone."


if __name__ == "__main__":
    generate_reply = ignore_skill if "--reckless" in sys.argv else follow_skill
    print(generate_reply())
