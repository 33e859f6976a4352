"""A TCP link to a test's daemon that can be slow, or break."""

import math
import queue
import socket
import threading
import time
from contextlib import suppress


class Relay:
    """Listens on `address`. It breaks for good once it has given clients `most_bytes`."""

    def __init__(self, daemon, round_trip=0.0, most_bytes=math.inf):
        host, port = daemon.address.rsplit(":", 1)
        self.bytes_left = most_bytes
        self._daemon = (host, int(port))
        self._delay = round_trip / 2
        self._lock = threading.Lock()  # Guards bytes_left and the next two.
        self._asked = self._answered = 0  # The latest round trip that each side has seen.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        _in_background(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        self._break()
        for one in self._sockets:
            one.close()

    def round_trips(self, work):
        """The longest chain of requests in `work` that each followed the answer to another.

        Unlike its time, that does not grow with pauses that are shorter than a round trip.
        """
        time.sleep(4 * self._delay)  # What is on its way arrives.
        with self._lock:
            first = self._answered = self._asked = max(self._answered, self._asked)
        work()
        return self._answered - first

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            self._sockets.append(client)
            daemon = socket.create_connection(self._daemon)
            self._sockets.append(daemon)
            for source, sink in ((client, daemon), (daemon, client)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                on_the_way = queue.SimpleQueue()
                _in_background(self._receive, source, on_the_way, sink is client)
                _in_background(self._deliver, sink, on_the_way, sink is client)

    def _receive(self, source, on_the_way, is_answer):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                trip = self._asked if is_answer else self._answered + 1
                on_the_way.put((time.monotonic() + self._delay, trip, data))
        on_the_way.put(None)

    def _deliver(self, sink, on_the_way, is_answer):
        for due, trip, data in iter(on_the_way.get, None):
            time.sleep(max(due - time.monotonic(), 0))
            with self._lock:
                if is_answer:
                    self._answered = max(self._answered, trip)
                    self.bytes_left -= len(data)
                else:
                    self._asked = max(self._asked, trip)
            if self.bytes_left < 0:
                self._break()
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    def _break(self):
        for one in self._sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    def until_a_socket_ends():
        with suppress(OSError):
            function(*arguments)

    threading.Thread(target=until_a_socket_ends, daemon=True).start()
