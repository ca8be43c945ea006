//! Turning a typed function into a route and its part of the OpenAPI document.

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use hostq_store::Token;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    app::App,
    input::{self, Path},
    problem::{PROBLEM_JSON, Problem, Result},
};

const JSON: &str = "application/json";
pub(super) const IDEMPOTENCY_KEY: &str = "Idempotency-Key";
pub(super) const LONGEST_KEY: usize = 255;

/// Any operation may fail in these ways.
const PROBLEMS: [(u16, &str); 11] = [
    (400, "The address or the body is malformed"),
    (401, "There is no token, or it is not known"),
    (403, "The token's role, or the server's key, does not allow this"),
    (404, "There is no such job or task"),
    (408, "The body came too slowly"),
    (409, "The job's state does not allow this, or its hosts will not obey"),
    (410, "The job or the cursor is older than anything kept"),
    (413, "The body is too large"),
    (422, "The request is well formed, and cannot be done"),
    (429, "Too many requests are waiting"),
    (503, "The broker or the database is away"),
];

/// A request, less its path and its query or body.
pub(super) struct Call {
    pub(super) app: Arc<App>,
    pub(super) token: Token,
    pub(super) headers: HeaderMap,
}

/// The body of an answer.
pub(super) trait Answer: Serialize + JsonSchema + 'static {
    /// Every status that it can have.
    const STATUSES: &[StatusCode] = &[StatusCode::OK];
    /// Whether its operation takes an [`IDEMPOTENCY_KEY`].
    const IS_REPEATABLE: bool = false;

    /// The path of what the request has made, which makes the status 201.
    fn created(&self) -> Option<String> {
        None
    }
}

pub(super) struct Operations {
    router: Router<Arc<App>>,
    paths: Value,
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

fn settings() -> SchemaSettings {
    SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into())
}

impl Operations {
    pub(super) fn new() -> Self {
        let (requests, answers) = (settings().into(), settings().for_serialize().into());
        Self { router: Router::new(), paths: json!({}), requests, answers }
    }

    /// Adds an operation whose parameters are `P` in the path and `Q` in the query.
    pub(super) fn get<P, Q, A, F>(
        &mut self,
        path: &str,
        id: &str,
        summary: &str,
        f: fn(Call, P, Q) -> F,
    ) where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        Q: DeserializeOwned + JsonSchema + Send + 'static,
        A: Answer,
        F: Future<Output = Result<A>> + Send + 'static,
    {
        let parameters = parameters::<Q>("query").collect();
        self.paths[path]["get"] = self.describe::<P, A>(path, id, summary, parameters);
        let handler = move |State(app): State<Arc<App>>,
                            Extension(token),
                            Path(path),
                            uri: Uri,
                            headers| async move {
            let query = input::fields(uri.query().unwrap_or_default())?;
            respond(&app, f(Call { app: app.clone(), token, headers }, path, query).await?)
        };
        self.router = std::mem::take(&mut self.router).route(path, get(handler));
    }

    /// Adds an operation whose parameters are `P` in the path and `B` in the body.
    pub(super) fn post<P, B, A, F>(
        &mut self,
        path: &str,
        id: &str,
        summary: &str,
        f: fn(Call, P, B) -> F,
    ) where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        B: DeserializeOwned + JsonSchema + Send + 'static,
        A: Answer,
        F: Future<Output = Result<A>> + Send + 'static,
    {
        let mut operation = self.describe::<P, A>(path, id, summary, Vec::new());
        operation["requestBody"] = json!({
            "required": serde_json::from_str::<B>("{}").is_err(),
            "content": {JSON: {"schema": self.requests.subschema_for::<B>()}},
        });
        self.paths[path]["post"] = operation;
        let handler = move |State(app): State<Arc<App>>,
                            Extension(token),
                            Path(path),
                            uri: Uri,
                            headers,
                            body: Body| async move {
            input::fields::<super::Nothing>(uri.query().unwrap_or_default())?;
            let body = input::json(body).await?;
            respond(&app, f(Call { app: app.clone(), token, headers }, path, body).await?)
        };
        self.router = std::mem::take(&mut self.router).route(path, post(handler));
    }

    fn describe<P: JsonSchema, A: Answer>(
        &mut self,
        path: &str,
        id: &str,
        summary: &str,
        mut all: Vec<Value>,
    ) -> Value {
        let is_in_path = |it: &Value| {
            it["name"].as_str().is_some_and(|name| path.contains(&format!("{{{name}}}")))
        };
        all.extend(parameters::<P>("path").filter(is_in_path));
        all.extend(A::IS_REPEATABLE.then(|| json!({
            "name": IDEMPOTENCY_KEY,
            "in": "header",
            "description": "Repeating a request with the same key, within a day, runs nothing twice.",
            "schema": {"type": "string", "minLength": 1, "maxLength": LONGEST_KEY},
        })));
        let mut responses = json!({});
        for status in A::STATUSES {
            responses[status.as_str()] = json!({
                "description": status.canonical_reason(),
                "content": {JSON: {"schema": self.answers.subschema_for::<A>()}},
            });
        }
        for (status, _) in PROBLEMS {
            responses[status.to_string()] =
                json!({"$ref": format!("#/components/responses/{status}")});
        }
        json!({"operationId": id, "summary": summary, "parameters": all, "responses": responses})
    }

    /// The routes, and one more that gives the document. `base` is the server's path prefix.
    pub(super) fn with_document_at(mut self, path: &str, base: &str) -> Router<Arc<App>> {
        let problem = json!({PROBLEM_JSON: {"schema": self.answers.subschema_for::<Problem>()}});
        let problems = PROBLEMS.map(|(status, why)| {
            (status.to_string(), json!({"description": why, "content": problem}))
        });
        let mut schemas = self.requests.take_definitions(true);
        schemas.extend(self.answers.take_definitions(true));
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "hostq", "version": env!("CARGO_PKG_VERSION")},
            "servers": [{"url": if base == "/" { base } else { base.trim_end_matches('/') }}],
            "security": [{"token": []}],
            "paths": self.paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "responses": serde_json::Map::from_iter(problems),
                "schemas": schemas,
            },
        });
        let document = ([(header::CONTENT_TYPE, JSON)], Bytes::from(format!("{document:#}\n")));
        self.router.route(path, get(async || document))
    }
}

/// One parameter for each field of `T`.
fn parameters<T: JsonSchema>(place: &'static str) -> impl Iterator<Item = Value> {
    let inlined = settings().with(|it| it.inline_subschemas = true);
    let mut whole = inlined.into_generator().root_schema_for::<T>().to_value();
    let fields = whole["properties"].as_object_mut().map(std::mem::take).unwrap_or_default();
    fields.into_iter().map(move |(name, mut schema)| {
        // An absent parameter is left out of the address, which has no way to write null.
        if schema["type"].is_array() {
            schema["type"] = schema["type"][0].take();
        }
        let mut take = |key| schema.as_object_mut().and_then(|schema| schema.remove(key));
        let (description, _) = (take("description").unwrap_or(json!("")), take("default"));
        json!({"name": name, "in": place, "required": place == "path", "description": description, "schema": schema})
    })
}

fn respond(app: &App, answer: impl Answer) -> Result<Response> {
    let body = serde_json::to_string(&answer).map_err(Problem::unavailable)? + "\n";
    let body = ([(header::CONTENT_TYPE, JSON)], body);
    Ok(match answer.created() {
        Some(path) => {
            let location = [(header::LOCATION, format!("{}{path}", app.public_url.base()))];
            (StatusCode::CREATED, location, body).into_response()
        }
        None => body.into_response(),
    })
}
