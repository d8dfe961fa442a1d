"""Verify the proxy's certificate for HOST as strictly as Python can, and save it to FILE."""

import os
import ssl
import sys
from http.client import HTTPSConnection
from pathlib import Path

host, file = sys.argv[1:]
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
proxy = os.environ["https_proxy"].removeprefix("http://")
connection = HTTPSConnection(proxy, context=context)
connection.set_tunnel(host, 443)
connection.connect()
leaf = connection.sock.getpeercert(binary_form=True)
assert leaf is not None
Path(file).write_text(ssl.DER_cert_to_PEM_cert(leaf))
