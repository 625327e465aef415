"""Other people's clients and servers, for the interop tests. Messages are raw bytes."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor


def grpc_server():
    """Fails two calls in three, and prints the time that each call was given."""
    import grpc

    def unary(request, context):
        calls.append(request)
        print(context.time_remaining(), flush=True)
        if len(calls) % 3:
            context.abort(grpc.StatusCode.UNAVAILABLE, "not yet")
        return request

    calls = []
    methods = {"Unary": grpc.unary_unary_rpc_method_handler(unary)}
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("test.Echo", methods)])
    print(server.add_insecure_port("127.0.0.1:0"), flush=True)
    server.start()
    server.wait_for_termination(60)


def aging_server(age_ms):
    """Echoes, retires each connection at that age, and prints the peer and the id of each write."""
    import grpc

    def write(request, context):
        # The message is one short string field, so the id follows a tag and a length.
        os.write(1, b"%s %s\n" % (context.peer().encode(), request[2:]))
        return request

    methods = {
        "Unary": grpc.unary_unary_rpc_method_handler(write),
        "Other": grpc.unary_unary_rpc_method_handler(lambda request, _: request),
    }
    handlers = [grpc.method_handlers_generic_handler("test.Echo", methods)]
    server = grpc.server(ThreadPoolExecutor(4), handlers, options=[("grpc.max_connection_age_ms", int(age_ms))])
    print(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", flush=True)
    server.start()
    server.wait_for_termination(600)


def grpc_client(address, *methods):
    """Calls each method with 3 s to spare, and prints its status."""
    import grpc

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        for method in methods:
            print(channel.unary_unary(method).future(b"", timeout=3).code().name)


def openai_client(url):
    """Makes one call, and prints its status and the seconds that it took."""
    import openai

    client = openai.OpenAI(base_url=url, api_key="unused", http_client=openai.DefaultHttpxClient(trust_env=False))
    began = time.monotonic()
    try:
        status = client.models.with_raw_response.list().status_code
    except openai.APIStatusError as error:
        status = error.status_code
    print(status, time.monotonic() - began)


globals()[sys.argv[1]](*sys.argv[2:])
