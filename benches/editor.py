"""Times the language server on a file of 2,000 lines: `python3 benches/editor.py [GK]`.

The file is made of examples, whose items are renamed in each copy. Each request follows an edit at once, so its time
includes checking the file again.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ["mesh", "gpt2", "nbody", "kmeans", "heat", "conjugate_gradient", "path_tracer", "spectral_fluid"]
LINES = 2000
ROUNDS = 20
URI = (ROOT / "examples" / "large.gk").as_uri()
PROBE = "fn probe(ray: Ray0) -> f32 { dot(ray.origin, ray.direction) }"


def large_source() -> str:
    text = ""
    for copy, name in enumerate(EXAMPLES * 10):
        example = (ROOT / "examples" / f"{name}.gk").read_text()
        for item in set(re.findall(r"^(?:fn|kernel|struct|enum|type|const) (\w+)", example, re.MULTILINE)) - {"add"}:
            example = re.sub(rf"\b{item}\b", f"{item}{copy}", example)
        text += example
        if text.count("\n") >= LINES:
            break
    return text


class Server:
    def __init__(self, gk: str) -> None:
        self.process = subprocess.Popen([gk, "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send(self, **message: Any) -> None:
        assert self.process.stdin
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def receive(self, key: str) -> Any:
        """The next message's `result`, or its `params`."""
        assert self.process.stdout
        while True:
            length = int(self.process.stdout.readline().split()[1])
            self.process.stdout.readline()
            message = json.loads(self.process.stdout.read(length))
            assert "error" not in message, message
            if key in message:
                return message[key]


def main() -> None:
    server = Server(sys.argv[1] if len(sys.argv) > 1 else str(ROOT / "target" / "release" / "gk"))
    server.send(id=0, method="initialize", params={"capabilities": {}})
    server.receive("result")
    source = large_source()
    lines = source.count("\n")
    print(f"{lines} lines, {source.count('kernel ')} kernels")

    def at(word: str) -> dict[str, int]:
        return {"line": lines, "character": PROBE.index(word)}

    start = time.perf_counter()
    document = {"uri": URI, "version": 0, "languageId": "gk", "text": source + PROBE}
    server.send(method="textDocument/didOpen", params={"textDocument": document})
    problems = server.receive("params")["diagnostics"]
    assert all(problem["severity"] > 1 for problem in problems), problems
    print(f"{'first problems':34}{1000 * (time.perf_counter() - start):6.1f} ms")
    server.receive("params")
    print(f"{'first hints':34}{1000 * (time.perf_counter() - start):6.1f} ms")

    kernel = source[: source.index("kernel ")].count("\n")
    requests = [
        ("problems", "", at("dot"), ""),
        ("problems, with a syntax error", "", at("dot"), "\nlet x = f(1, ;"),
        ("hover", "hover", at("dot"), ""),
        ("hover, on a kernel", "hover", {"line": kernel, "character": 8}, ""),
        ("definition", "definition", at("Ray0"), ""),
        ("references", "references", at("Ray0"), ""),
        ("completion", "completion", at("dot"), ""),
        ("completion, after a dot", "completion", at("origin"), "\nlet x = f(1, ;"),
        ("signature help", "signatureHelp", at("direction"), ""),
        ("symbols", "documentSymbol", at("dot"), ""),
        ("formatting", "formatting", at("dot"), ""),
    ]
    version = 0
    for title, method, position, ending in requests:
        times = []
        for _ in range(ROUNDS):
            version += 1
            changes = [{"text": f"{source}{PROBE}{ending}\n//  {version}"}]
            edit = {"textDocument": {"uri": URI, "version": version}, "contentChanges": changes}
            start = time.perf_counter()
            server.send(method="textDocument/didChange", params=edit)
            if method:
                context = {"includeDeclaration": True, "triggerKind": 1, "isRetrigger": False}
                options = {"tabSize": 4, "insertSpaces": True}
                params = {"textDocument": {"uri": URI}, "position": position, "context": context, "options": options}
                server.send(id=version, method=f"textDocument/{method}", params=params)
                assert server.receive("result"), title
            else:
                while server.receive("params")["version"] != version:
                    pass
            times.append(1000 * (time.perf_counter() - start))
        print(f"{title:34}{statistics.median(times):6.1f} ms, and at most {max(times):.1f}")
    server.process.terminate()


if __name__ == "__main__":
    main()
