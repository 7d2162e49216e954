"""Stand-ins for the hosted providers' APIs, on loopback. They check the key, and really run each command.

    with STAND_INS["e2b"]() as stand_in:
        account = Account(stand_in.key, stand_in.options, lifetime_seconds=600)

That is all for Cloudflare, Daytona, E2B and Runloop. The others have no option for an address, so use them only
through `tests.backends.driver`, which points their SDKs here.
"""

from tests.backends.stand_ins.blaxel import Blaxel
from tests.backends.stand_ins.cloudflare import Cloudflare
from tests.backends.stand_ins.daytona import Daytona
from tests.backends.stand_ins.e2b import E2B
from tests.backends.stand_ins.modal import Modal
from tests.backends.stand_ins.runloop import Runloop
from tests.backends.stand_ins.vercel import Vercel

STAND_INS = {kind.__name__.lower(): kind for kind in (Blaxel, Cloudflare, Daytona, E2B, Modal, Runloop, Vercel)}
