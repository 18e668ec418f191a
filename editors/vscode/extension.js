// Starts `gk lsp`, which does all the work.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = async (context) => {
  const command = vscode.workspace.getConfiguration("gk").get("path");
  const fileEvents = vscode.workspace.createFileSystemWatcher("**/*.gk");
  context.subscriptions.push(fileEvents);
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "gk" }));
  client = new LanguageClient("gk", "gk", { command, args: ["lsp"] }, { documentSelector, synchronize: { fileEvents } });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(`Cannot start \`${command} lsp\`. Install gk, or set \`gk.path\`.`);
  }
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);
