// Prints the scopes of every character of a workflow, as VS Code's tokenizer finds them.

import { readFileSync } from "node:fs";
import oniguruma from "vscode-oniguruma";
import textmate from "vscode-textmate";

/** @type {Record<string, string>} */
const GRAMMARS = {
  "source.flow": "../../../editors/vscode/syntaxes/flow.tmLanguage.json",
  "source.shell": "node_modules/tm-grammars/grammars/shellscript.json",
  "source.python": "node_modules/tm-grammars/grammars/python.json",
  "source.r": "node_modules/tm-grammars/grammars/r.json",
};

/** @param {string} path */
const readBeside = (path) => readFileSync(new URL(path, import.meta.url));

await oniguruma.loadWASM(readBeside("node_modules/vscode-oniguruma/release/onig.wasm"));
const registry = new textmate.Registry({
  onigLib: Promise.resolve(oniguruma),
  loadGrammar: async (scope) => (scope in GRAMMARS ? JSON.parse(readBeside(GRAMMARS[scope]).toString()) : null),
});
const grammar = await registry.loadGrammar("source.flow");
if (!grammar) throw new Error("the grammar did not load");

let state = textmate.INITIAL;
for (const [index, line] of readFileSync(process.argv[2], "utf8").split("\n").entries()) {
  const { tokens, ruleStack } = grammar.tokenizeLine(line, state);
  state = ruleStack;
  for (const { startIndex, endIndex, scopes } of tokens) {
    for (let column = startIndex + 1; column <= endIndex; column++) {
      console.log(`${index + 1}:${column} ${scopes.join(" ")}`);
    }
  }
}
