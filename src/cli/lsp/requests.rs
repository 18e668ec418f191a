//! What the server can do, and its answer to each request.

use super::documents::Documents;
use super::uris::path_of;
use crate::unstable::{self, Analysis, Need, Place};
use crate::{Error, ErrorKind};
use lsp_server::ErrorCode;
use lsp_types::request::{self, Request};
use lsp_types::*;
use serde_json::Value;

type Answer = Result<Value, (ErrorCode, String)>;

/// Reads the parameters of the request `R`, and writes its result.
fn handle<R: Request>(params: Value, answer: impl FnOnce(R::Params) -> Result<R::Result, Error>) -> Answer {
    let params = serde_json::from_value(params).map_err(|error| (ErrorCode::InvalidParams, error.to_string()))?;
    let result = answer(params).map_err(|error| (ErrorCode::InternalError, error.to_string()))?;
    serde_json::to_value(result).map_err(|error| (ErrorCode::InternalError, error.to_string()))
}

pub fn initialize(documents: &mut Documents, params: Value) -> Answer {
    handle::<request::Initialize>(params, |params| {
        #[expect(deprecated, reason = "some editors give no other")]
        let root = params.root_uri;
        let folders = params.workspace_folders.into_iter().flatten().map(|folder| folder.uri);
        documents.roots = folders.chain(root).map(|uri| path_of(&uri)).collect();
        documents.roots.dedup();
        let triggers = |characters: &str| Some(characters.chars().map(String::from).collect());
        let sync = TextDocumentSyncOptions {
            open_close: Some(true),
            change: Some(TextDocumentSyncKind::FULL),
            save: Some(true.into()),
            ..Default::default()
        };
        let capabilities = ServerCapabilities {
            text_document_sync: Some(sync.into()),
            hover_provider: Some(true.into()),
            definition_provider: Some(OneOf::Left(true)),
            references_provider: Some(OneOf::Left(true)),
            completion_provider: Some(CompletionOptions { trigger_characters: triggers(".:"), ..Default::default() }),
            signature_help_provider: Some(SignatureHelpOptions {
                trigger_characters: triggers("(,"),
                ..Default::default()
            }),
            document_symbol_provider: Some(OneOf::Left(true)),
            document_formatting_provider: Some(OneOf::Left(true)),
            ..Default::default()
        };
        let server_info = Some(ServerInfo { name: "gk".into(), version: Some(env!("CARGO_PKG_VERSION").into()) });
        Ok(InitializeResult { capabilities, server_info })
    })
}

/// Asks about a position. A document that is not open has no answer.
fn at<T>(
    documents: &mut Documents,
    params: &TextDocumentPositionParams,
    ask: impl FnOnce(&Analysis, Position) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    documents
        .analysis(&params.text_document.uri, Need::TypesAt(params.position))?
        .map(|analysis| ask(analysis, params.position))
        .transpose()
}

fn hover(documents: &mut Documents, place: &TextDocumentPositionParams) -> Result<Option<Hover>, Error> {
    let Some(need) = at(documents, place, Analysis::need_of_hover)? else {
        return Ok(None);
    };
    documents.analysis(&place.text_document.uri, need)?.map_or(Ok(None), |analysis| analysis.hover(place.position))
}

fn locations(documents: &mut Documents, places: Vec<Place>) -> Vec<Location> {
    places.into_iter().filter_map(|place| documents.location(place)).collect()
}

fn references(documents: &mut Documents, params: ReferenceParams) -> Result<Option<Vec<Location>>, Error> {
    let place = &params.text_document_position;
    let Some(outline) = documents.analysis(&place.text_document.uri, Need::Outline)? else { return Ok(None) };
    let Some((name, is_shared)) = outline.name_at(place.position)? else { return Ok(None) };
    let need = outline.need_of_references(&name)?;
    let Some(analysis) = documents.analysis(&place.text_document.uri, need)? else { return Ok(None) };
    let declarations = analysis.definitions(place.position)?;
    let mut found = match is_shared {
        true => documents.references(&name, &declarations)?,
        false => analysis.references(&name, &declarations)?,
    };
    found.retain(|place| !declarations.contains(place));
    found.splice(..0, declarations.into_iter().filter(|_| params.context.include_declaration));
    Ok(Some(locations(documents, found)))
}

fn format(documents: &Documents, uri: &Uri) -> Result<Option<Vec<TextEdit>>, Error> {
    let Some(text) = documents.text(uri) else { return Ok(None) };
    match unstable::format(&documents.new_engine()?, &path_of(uri), &text) {
        Ok(formatted) => Ok(Some(Vec::from_iter(unstable::edit_between(&text, &formatted)))),
        // Its syntax errors are shown already, and saving it should not fail.
        Err(error) if error.kind() == ErrorKind::Refused => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn answer(documents: &mut Documents, method: &str, params: Value) -> Answer {
    use request::*;
    match method {
        HoverRequest::METHOD => {
            handle::<HoverRequest>(params, |it| hover(documents, &it.text_document_position_params))
        }
        GotoDefinition::METHOD => handle::<GotoDefinition>(params, |it| {
            let places = at(documents, &it.text_document_position_params, Analysis::definitions)?;
            Ok(places.map(|places| locations(documents, places).into()))
        }),
        References::METHOD => handle::<References>(params, |it| references(documents, it)),
        Completion::METHOD => handle::<Completion>(params, |it| {
            Ok(at(documents, &it.text_document_position, Analysis::completions)?.map(CompletionResponse::Array))
        }),
        SignatureHelpRequest::METHOD => handle::<SignatureHelpRequest>(params, |it| {
            Ok(at(documents, &it.text_document_position_params, Analysis::signature_help)?.flatten())
        }),
        DocumentSymbolRequest::METHOD => handle::<DocumentSymbolRequest>(params, |it| {
            Ok(documents
                .analysis(&it.text_document.uri, Need::Outline)?
                .map(Analysis::symbols)
                .transpose()?
                .map(Into::into))
        }),
        Formatting::METHOD => handle::<Formatting>(params, |it| format(documents, &it.text_document.uri)),
        _ => Err((ErrorCode::MethodNotFound, format!("the server has no method `{method}`"))),
    }
}
