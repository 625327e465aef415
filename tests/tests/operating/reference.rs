//! The manual and the shipped schema agree with the types.

use seawall::file::{PolicyFiles, json_schema};
use serde_json::Value;

const MANUAL: &str = include_str!("../../../docs/policy.md");

/// A row of the reference for each key under `schema`.
fn rows(prefix: &str, schema: &Value, found: &mut Vec<String>) {
    if let Some((about, default)) =
        schema["description"].as_str().and_then(|text| text.rsplit_once(" Default: "))
    {
        assert!(!about.is_empty(), "add the table of `{prefix}` to `settings::describe`");
        found.push(format!(
            "| `{}` | `{}` | {about} |",
            prefix.trim_start_matches('.'),
            default.strip_suffix('.').unwrap()
        ));
    }
    let tables = schema["anyOf"].as_array().into_iter().flatten().chain([schema]);
    for (name, schema) in tables.filter_map(|table| table["properties"].as_object()).flatten() {
        rows(&format!("{prefix}.{name}"), schema, found);
    }
}

#[test]
fn the_reference_has_every_key_with_its_default_and_no_other() {
    let (schema, mut expected) = (json_schema(), Vec::new());
    ["dependency", "operation"]
        .into_iter()
        .for_each(|table| rows("", &schema["definitions"][table], &mut expected));
    let health_check = &schema["definitions"]["server-operation"]["properties"]["health_check"];
    rows("health_check", health_check, &mut expected);
    expected.sort();
    expected.dedup();
    let section = MANUAL.split_once("## Every key").unwrap().1;
    let mut listed: Vec<_> = section.lines().filter(|line| line.starts_with("| `")).collect();
    listed.sort_unstable();
    assert!(listed == expected, "the table should be:\n{}", expected.join("\n"));
}

#[test]
fn the_shipped_schema_is_the_generated_one() {
    let shipped: Value =
        serde_json::from_str(include_str!("../../../ops/seawall.schema.json")).unwrap();
    assert!(shipped == json_schema(), "run `seawall schema > ops/seawall.schema.json`");
}

#[test]
fn every_policy_in_the_manual_loads() {
    let (file, mut loaded) = (tempfile::NamedTempFile::new().unwrap(), 0);
    for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap() {
        for block in
            std::fs::read_to_string(page.unwrap().path()).unwrap().split("```toml\n").skip(1)
        {
            std::fs::write(&file, block.split("```").next().unwrap()).unwrap();
            PolicyFiles::new([file.path()]).environment([]).load().unwrap();
            loaded += 1;
        }
    }
    assert!(loaded > 0);
}
