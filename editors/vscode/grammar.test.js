// Runs the grammar in the engine that VS Code uses.

const assert = require("node:assert");
const fs = require("node:fs");
const path = require("node:path");
const test = require("node:test");
const oniguruma = require("vscode-oniguruma");
const textmate = require("vscode-textmate");

const onigLib = oniguruma.loadWASM(fs.readFileSync(require.resolve("vscode-oniguruma/release/onig.wasm"))).then(() => ({
  createOnigScanner: (patterns) => new oniguruma.OnigScanner(patterns),
  createOnigString: (text) => new oniguruma.OnigString(text),
}));
const loadGrammar = async () => require("./gk.tmLanguage.json");
const grammar = new textmate.Registry({ onigLib, loadGrammar }).loadGrammar("source.gk");

/** Each token with its innermost scope, and whether the text ends outside any string or comment. */
async function scan(text) {
  const tokens = [];
  let state = textmate.INITIAL;
  for (const line of text.split("\n")) {
    const result = (await grammar).tokenizeLine(line, state);
    tokens.push(...result.tokens.map((it) => [line.slice(it.startIndex, it.endIndex), it.scopes.at(-1)]));
    state = result.ruleStack;
  }
  return { tokens, isClosed: state.depth === 1 };
}

for (const [line, word, scope] of [
  ["kernel saxpy(x: &[f32; n])", "saxpy", "entity.name.function"],
  ["kernel saxpy(x: &[f32; n])", "f32", "support.type"],
  ["blocks b in 0..n threads t in 0..32", "threads", "keyword.control"],
  ["let threads = 4;", "threads", "variable.other"],
  ["for i in 6..=0 step -3 {}", "step", "keyword.control"],
  ["for step in 0..3 {}", "step", "variable.other"],
  ["param size: i64 = 3;", "param", "storage.type"],
  ['test "sums" {}', "test", "storage.type"],
  ["test(1);", "test", "entity.name.function"],
  ["0..1.5e-3f32", "1.5e-3f32", "constant.numeric"],
  ["5.factorial()", "5", "constant.numeric"],
  ["t.0.1", "1", "variable.other.member"],
  ["zeros::<τ>(N_1)", "zeros", "entity.name.function"],
  ["zeros::<τ>(N_1)", "τ", "variable.other"],
  ['print("{x:.2} \\q")', "{x:.2}", "constant.other.placeholder"],
  ['print("{x:.2} \\q")', "\\q", "invalid.illegal.escape"],
  ["/* a /* b */ fn */ let", "let", "storage.type"],
  ["#[fast] fn f() {}", "#[fast]", "entity.other.attribute-name"],
]) {
  test(`${word} in ${line}`, async () => {
    assert.strictEqual((await scan(line)).tokens.find(([text]) => text === word)?.[1], `${scope}.gk`);
  });
}

test("the examples and the library have nothing illegal or unclosed", async () => {
  for (const folder of ["examples", "stdlib"].map((name) => path.join(__dirname, "../..", name))) {
    for (const name of fs.readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(".gk"))) {
      const { tokens, isClosed } = await scan(fs.readFileSync(path.join(folder, name), "utf8"));
      assert(isClosed && tokens.every(([, scope]) => !scope.startsWith("invalid")), name);
    }
  }
});
