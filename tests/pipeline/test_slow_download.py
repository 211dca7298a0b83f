"""A download is limited by the time between two reads, not by its total time."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import obstore

from distmcmc.storage.backends import download_if_remote

CONTENT = b"0123456789"
LISTING = f"""<ListBucketResult><Contents><Key>scan.npy</Key><Size>{len(CONTENT)}</Size>
<LastModified>2020-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>""".encode()


class SlowBucketHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if "list-type" in self.path:
            blocks = [b"<ListBucketResult/>" if "prefix=scan" in self.path else LISTING]
        else:
            blocks = [bytes([byte]) for byte in CONTENT]
        self.send_response(200)
        self.send_header("Content-Length", str(sum(map(len, blocks))))
        self.end_headers()
        for block in blocks:
            self.wfile.write(block)
            if len(blocks) > 1:
                time.sleep(0.3)

    def log_message(self, *_):
        pass


def test_download_may_exceed_the_default_request_timeout(monkeypatch):
    """The library's defaults are scaled down: 2 s for a request, and no retry."""
    create_store = obstore.store.S3Store

    def create_store_with_short_defaults(*arguments, client_options, **keywords):
        keywords["client_options"] = {"timeout": "2s"} | client_options
        return create_store(*arguments, retry_config={"max_retries": 0}, **keywords)

    monkeypatch.setattr(obstore.store, "S3Store", create_store_with_short_defaults)
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowBucketHandler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name in "AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT":
            monkeypatch.setenv(name, endpoint)
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            monkeypatch.setenv(name, "test")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert download_if_remote("s3://scans/scan.npy").read_bytes() == CONTENT
        finally:
            server.shutdown()
