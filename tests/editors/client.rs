//! An editor's side of the protocol. In a text that it opens, `§` marks the cursor.

use lsp_server::{Message, Notification, Request, Response};
use serde_json::{Value, json};
use std::io::{BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

pub struct Client {
    server: Child,
    answers: BufReader<ChildStdout>,
    pub folder: tempfile::TempDir,
    version: i32,
    /// The document that was last set, and its cursor.
    pub cursor: Value,
}

impl Client {
    /// A server whose project has these files saved.
    pub fn start(files: &[(&str, &str)]) -> Client {
        let folder = tempfile::Builder::new().prefix("gk é ").tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let mut command = crate::support::gk();
        command.arg("lsp").env("XDG_CACHE_HOME", folder.path().join(".cache")).current_dir(&folder);
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap());
        let mut client = Client { server, answers, folder, version: 0, cursor: Value::Null };
        client.request("initialize", json!({"capabilities": {}, "rootUri": client.uri("")})).unwrap();
        client.notify("initialized", json!({}));
        client
    }

    pub fn uri(&self, name: &str) -> String {
        let path = self.folder.path().canonicalize().unwrap().join(name);
        format!("file://{}", path.display()).replace(' ', "%20").replace('é', "%C3%A9")
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.server.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        Message::from(Notification::new(method.into(), params)).write(self.server.stdin.as_mut().unwrap()).unwrap();
    }

    fn next(&mut self) -> Message {
        Message::read(&mut self.answers).unwrap().expect("the server has ended")
    }

    /// The result, or the code of the error.
    pub fn request(&mut self, method: &str, params: Value) -> Result<Value, i32> {
        Message::from(Request::new(1.into(), method.into(), params))
            .write(self.server.stdin.as_mut().unwrap())
            .unwrap();
        loop {
            if let Message::Response(Response { response_result, .. }) = self.next() {
                return response_result.map_err(|error| error.code);
            }
        }
    }

    pub fn set(&mut self, name: &str, marked: &str) -> &mut Client {
        let (uri, text, before) = (self.uri(name), marked.replace('§', ""), marked.split('§').next().unwrap());
        let (line, column) = (before.matches('\n').count(), before.rsplit('\n').next().unwrap().encode_utf16().count());
        self.version += 1;
        let document = json!({"uri": uri, "version": self.version, "languageId": "gk", "text": text});
        match self.cursor["textDocument"]["uri"] == uri {
            true => self.notify(
                "textDocument/didChange",
                json!({"textDocument": document, "contentChanges": [{"text": text}]}),
            ),
            false => self.notify("textDocument/didOpen", json!({"textDocument": document})),
        }
        self.cursor = json!({
            "textDocument": {"uri": uri},
            "position": {"line": line, "character": column},
            "context": {"includeDeclaration": true, "triggerKind": 1, "isRetrigger": false},
            "options": {"tabSize": 2, "insertSpaces": false},
        });
        self
    }

    /// Asks about the cursor.
    pub fn ask(&mut self, what: &str) -> Value {
        self.request(&format!("textDocument/{what}"), self.cursor.clone()).unwrap()
    }

    /// The next problems that are published for a file, each as `LINE:COLUMN SEVERITY MESSAGE`.
    pub fn problems(&mut self, name: &str) -> Vec<String> {
        loop {
            let Message::Notification(Notification { params, .. }) = self.next() else { continue };
            if params["uri"] == self.uri(name) {
                let line = |it: &Value| format!("{} {} {}", start(it), it["severity"], it["message"].as_str().unwrap());
                return params["diagnostics"].as_array().unwrap().iter().map(line).collect();
            }
        }
    }

    /// How many errors the text that was set last has, which is that of the file `name`.
    pub fn errors(&mut self, name: &str) -> usize {
        loop {
            let Message::Notification(Notification { params, .. }) = self.next() else { continue };
            if params["uri"] == self.uri(name) && params["version"] == self.version {
                return params["diagnostics"].as_array().unwrap().iter().filter(|it| it["severity"] == 1).count();
            }
        }
    }

    pub fn exit(mut self) -> i32 {
        self.notify("exit", Value::Null);
        self.server.wait().unwrap().code().unwrap()
    }
}

/// Where the range of something starts, as `LINE:COLUMN` from 0.
pub fn start(ranged: &Value) -> String {
    format!("{}:{}", ranged["range"]["start"]["line"], ranged["range"]["start"]["character"])
}

impl Drop for Client {
    fn drop(&mut self) {
        drop(self.server.stdin.take());
        let _ = self.server.kill();
        self.server.wait().unwrap();
    }
}
