//! `gk lsp`: the language server, on standard input and output.
//!
//! One thread reads messages, and the other answers them in order. Problems are looked for only while no message
//! waits, so a burst of edits is checked once, and a message interrupts the search. A request checks only what it needs.

mod documents;
mod requests;
mod uris;

use super::{FAULT, Failed, complain, fail};
use crate::CancelHandle;
use documents::Documents;
use lsp_server::{ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{self as notifications, Notification as _};
use lsp_types::request::{Initialize, Request as _, Shutdown};
use parking_lot::Mutex;
use serde_json::Value;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// An edit is often followed at once by a request, which should not have to interrupt a check.
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Running,
    ShutDown,
}

struct Server {
    phase: Phase,
    documents: Documents,
}

fn send(message: impl Into<Message>) -> Result<(), Failed> {
    message.into().write(&mut io::stdout().lock()).map_err(|error| fail(FAULT, format_args!("cannot answer: {error}")))
}

/// Passes on messages until the input ends. Each cancels the work that `background` stands for.
fn read_messages(messages: &mpsc::Sender<Message>, background: &Mutex<CancelHandle>) {
    loop {
        match Message::read(&mut io::stdin().lock()) {
            Ok(Some(message)) => {
                let Ok(()) = messages.send(message) else { return };
                background.lock().cancel();
            }
            // The next message may well be whole.
            Err(error) if error.kind() == io::ErrorKind::InvalidData => complain(format_args!("warning: {error:.200}")),
            _ => return,
        }
    }
}

impl Server {
    fn answer(&mut self, Request { id, method, params }: Request) -> Response {
        let answer = match (self.phase, &*method) {
            (Phase::Starting, Initialize::METHOD) => {
                requests::initialize(&mut self.documents, params).inspect(|_| self.phase = Phase::Running)
            }
            (Phase::Starting, _) => Err((ErrorCode::ServerNotInitialized, "the server is not initialized".into())),
            (Phase::ShutDown, _) => Err((ErrorCode::InvalidRequest, "the server has been shut down".into())),
            (Phase::Running, Shutdown::METHOD) => {
                self.phase = Phase::ShutDown;
                Ok(Value::Null)
            }
            (Phase::Running, _) => requests::answer(&mut self.documents, &method, params),
        };
        match answer {
            Ok(result) => Response::new_ok(id, result),
            Err((code, message)) => Response::new_err(id, code as i32, message),
        }
    }

    /// One that is malformed has no answer in which to say so, and is ignored.
    fn take_note(&mut self, Notification { method, params }: Notification) -> serde_json::Result<()> {
        use lsp_types::*;
        match &*method {
            notifications::DidOpenTextDocument::METHOD => {
                let DidOpenTextDocumentParams { text_document: it } = serde_json::from_value(params)?;
                self.documents.set(it.uri, it.version, it.text);
            }
            notifications::DidChangeTextDocument::METHOD => {
                let DidChangeTextDocumentParams { text_document: it, content_changes } =
                    serde_json::from_value(params)?;
                // The server has asked for whole texts.
                if let Some(change) = content_changes.into_iter().rfind(|change| change.range.is_none()) {
                    self.documents.set(it.uri, it.version, change.text);
                }
            }
            notifications::DidCloseTextDocument::METHOD => {
                self.documents.close(&serde_json::from_value::<DidCloseTextDocumentParams>(params)?.text_document.uri);
            }
            notifications::DidSaveTextDocument::METHOD | notifications::DidChangeWatchedFiles::METHOD => {
                self.documents.forget_importers();
            }
            _ => {}
        }
        Ok(())
    }
}

pub fn run() -> Result<(), Failed> {
    let ((sender, messages), background) = (mpsc::channel(), Arc::new(Mutex::new(CancelHandle::new())));
    let for_reader = background.clone();
    let reader = std::thread::Builder::new().spawn(move || read_messages(&sender, &for_reader));
    reader.map_err(|error| fail(FAULT, format_args!("cannot start a thread: {error}")))?;
    let mut server = Server { phase: Phase::Starting, documents: Documents::default() };
    let mut was_busy = false;
    loop {
        for params in server.documents.take_news() {
            send(Notification::new(notifications::PublishDiagnostics::METHOD.into(), params))?;
        }
        // The handle is in place before the queue is seen to be empty, so no message can come unnoticed.
        let cancel = CancelHandle::new();
        *background.lock() = cancel.clone();
        let message = match messages.recv_timeout(if std::mem::take(&mut was_busy) { PAUSE } else { Duration::ZERO }) {
            Err(RecvTimeoutError::Timeout) if server.phase == Phase::Running && server.documents.advance(&cancel) => {
                continue;
            }
            next => next.ok().or_else(|| messages.recv().ok()),
        };
        was_busy = true;
        match message {
            Some(Message::Request(request)) => send(server.answer(request))?,
            Some(Message::Notification(note)) if note.method != notifications::Exit::METHOD => {
                if let Some(Err(error)) = (server.phase == Phase::Running).then(|| server.take_note(note)) {
                    complain(format_args!("warning: a notification is malformed: {error}"));
                }
            }
            Some(Message::Response(_)) => {}
            // The protocol asks for this status.
            Some(Message::Notification(_)) | None if server.phase != Phase::ShutDown => return Err(Failed(FAULT)),
            Some(Message::Notification(_)) | None => return Ok(()),
        }
    }
}
