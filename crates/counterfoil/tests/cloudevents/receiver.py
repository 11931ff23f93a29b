"""Receives webhooks with the official CloudEvents SDK, and prints each event as JSON."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from cloudevents.core.bindings.http import HTTPMessage, from_http_event


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        event = from_http_event(HTTPMessage(dict(self.headers), body))
        fields = {**event.get_attributes(), "data": event.get_data()}
        print(json.dumps(fields, default=lambda time: time.isoformat()), flush=True)
        self.send_response(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
