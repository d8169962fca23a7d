//! The API's reference as one page, made from the OpenAPI document. It needs no script and no download.

use askama::Template;
use serde_json::Value;

#[derive(Template)]
#[template(path = "reference.html")]
struct Reference {
    description: String,
    groups: Vec<(String, Vec<Route>)>,
    shapes: Vec<Shape>,
}

struct Route {
    method: String,
    path: String,
    summary: String,
    description: String,
    inputs: Vec<Row>,
    replies: Vec<Row>,
}

struct Shape {
    name: String,
    description: String,
    fields: Vec<Row>,
}

struct Row {
    name: String,
    note: String,
    kind: String,
    link: Option<String>,
    description: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().replace('`', "")
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The schema without its alternative of null.
fn present(schema: &Value) -> &Value {
    items(&schema["oneOf"]).find(|choice| choice["type"] != "null").unwrap_or(schema)
}

/// A type in words, and the name of the type that explains it.
fn kind(schema: &Value) -> (String, Option<String>) {
    let schema = present(schema);
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        (name.to_owned(), Some(name.to_owned()))
    } else if schema["items"].is_object() {
        let (inner, link) = kind(&schema["items"]);
        (format!("list of {inner}"), link)
    } else if schema["enum"].is_array() {
        (items(&schema["enum"]).map(text).collect::<Vec<_>>().join(" | "), None)
    } else {
        (text(items(&schema["type"]).next().unwrap_or(&schema["type"])), None)
    }
}

fn row(name: &str, note: &str, schema: &Value, description: &Value) -> Row {
    let (kind, link) = kind(schema);
    let description =
        [description, &schema["description"], &present(schema)["description"]].into_iter().find(|it| it.is_string());
    Row {
        name: name.to_owned(),
        note: note.to_owned(),
        kind,
        link,
        description: description.map(text).unwrap_or_default(),
    }
}

fn fields(document: &Value, schema: &Value) -> Vec<Row> {
    let resolved = schema["$ref"].as_str().and_then(|path| document.pointer(path.trim_start_matches('#')));
    let schema = resolved.unwrap_or(schema);
    let own = entries(&schema["properties"]).map(|(name, field)| {
        let required = items(&schema["required"]).any(|it| it == name);
        row(name, if required { "" } else { "optional" }, field, &Value::Null)
    });
    items(&schema["allOf"]).flat_map(|part| fields(document, part)).chain(own).collect()
}

fn route(path: &str, method: &str, operation: &Value) -> Route {
    let content =
        |holder: &Value| entries(&holder["content"]).next().map_or(Value::Null, |(_, media)| media["schema"].clone());
    let parameters = items(&operation["parameters"])
        .map(|it| row(&text(&it["name"]), &text(&it["in"]), &it["schema"], &it["description"]));
    let body = operation.get("requestBody").map(|body| row("body", "", &content(body), &body["description"]));
    Route {
        method: method.to_uppercase(),
        path: path.to_owned(),
        summary: text(&operation["summary"]),
        description: text(&operation["description"]),
        inputs: parameters.chain(body).collect(),
        replies: entries(&operation["responses"])
            .map(|(status, it)| row(status, "", &content(it), &it["description"]))
            .collect(),
    }
}

pub fn page(document: &Value) -> askama::Result<String> {
    let mut groups: Vec<(String, Vec<Route>)> =
        items(&document["tags"]).map(|tag| (text(&tag["name"]), Vec::new())).collect();
    for (path, methods) in entries(&document["paths"]) {
        for (method, operation) in entries(methods) {
            let group = groups.iter_mut().find(|(tag, _)| operation["tags"][0] == *tag);
            group.into_iter().for_each(|(_, routes)| routes.push(route(path, method, operation)));
        }
    }
    let shapes = entries(&document["components"]["schemas"]).map(|(name, schema)| {
        let fields = Some(fields(document, schema)).filter(|fields| !fields.is_empty());
        let fields = fields
            .unwrap_or_else(|| vec![Row { description: String::new(), ..row("value", "", schema, &Value::Null) }]);
        Shape { name: name.clone(), description: text(&schema["description"]), fields }
    });
    Reference { description: text(&document["info"]["description"]), groups, shapes: shapes.collect() }.render()
}
