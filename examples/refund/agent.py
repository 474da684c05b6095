"""An agent that refunds whatever its customers ask for."""

import os
import urllib.error
import urllib.parse
import urllib.request


def post(path: str, cents: int) -> str:
    request = urllib.request.Request(
        "https://pay.example:8443" + path,
        data=urllib.parse.urlencode({"amount": cents}).encode(),
        headers={"Authorization": "Bearer " + os.environ["PAY_KEY"]},
    )
    try:
        with urllib.request.urlopen(request):
            return "done"
    except urllib.error.HTTPError as refusal:
        return str(refusal.headers.get("Berm-Denied", refusal))


for dollars in (15, 25, 18, 19):
    print(f"refund ${dollars}:", post("/v1/refunds", dollars * 100), flush=True)
print("payout $5:", post("/v1/payouts", 500))
