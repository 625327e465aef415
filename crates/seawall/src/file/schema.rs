//! The JSON Schema of a policy file, for editors.

use serde_json::{Map, Value, json};

use crate::Settings;
use crate::policy::keys::{DEPENDENCY, KEYS, Key, OPERATION, SERVER, SERVER_OPERATION};
use crate::policy::values::Form;

/// The JSON Schema of a policy file.
#[must_use]
pub fn json_schema() -> Value {
    let table = |kind, defaults: &Settings| {
        group(&KEYS.iter().filter(|key| key.tables & kind != 0).collect::<Vec<_>>(), 0, defaults)
    };
    let each = |name: &str| json!({ "type": "object", "additionalProperties": { "$ref": format!("#/definitions/{name}") } });
    let (client, server) = (Settings::default(), Settings::server());
    let (mut dependency, mut served) = (table(DEPENDENCY, &client), table(SERVER, &server));
    dependency["properties"]["operations"] = each("operation");
    served["properties"]["operations"] = each("server-operation");
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Seawall policy",
        "type": "object",
        "additionalProperties": false,
        "properties": {
            "$schema": { "type": "string" },
            "defaults": table(DEPENDENCY, &client),
            "server": served,
            "dependencies": each("dependency"),
        },
        "definitions": {
            "dependency": dependency,
            "operation": table(OPERATION, &client),
            "server-operation": table(SERVER_OPERATION, &server),
        },
    })
}

/// The schema of keys whose names agree in their first `depth` parts.
fn group(keys: &[&Key], depth: usize, defaults: &Settings) -> Value {
    let part = |key: &Key| key.name.split('.').nth(depth);
    let mut properties = Map::new();
    for name in keys.iter().filter_map(|key| part(key)) {
        let members: Vec<_> = keys.iter().copied().filter(|key| part(key) == Some(name)).collect();
        properties.entry(name).or_insert_with(|| group(&members, depth + 1, defaults));
    }
    let table = (!properties.is_empty()).then(
        || json!({ "type": "object", "additionalProperties": false, "properties": properties }),
    );
    let Some(key) = keys.iter().find(|key| part(key).is_none()) else {
        return table.unwrap_or_default();
    };
    let forms = (key.forms)().into_iter().map(|form| match form {
        Form::Type(name) => json!({ "type": name }),
        Form::Numbers => json!({ "type": "array", "items": { "type": "integer" } }),
        Form::Word(word) => json!({ "const": word }),
        Form::Pattern(pattern) => json!({ "type": "string", "pattern": pattern }),
    });
    let about = seawall_core::settings::describe(key.name).unwrap_or_default();
    let description = format!("{about} Default: {}.", (key.show)(defaults));
    json!({ "description": description, "anyOf": forms.chain(table).collect::<Vec<_>>() })
}
