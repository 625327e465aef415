//! The modules of `seawall` import one way.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};

/// Each module may import only from those before it.
#[rustfmt::skip]
const ORDER: &[&str] = &[
    // The vocabulary.
    "cause", "clock", "random", "error_kind", "report", "event", "lifecycle", "deadline", "request",
    "error", "transport", "validity",
    // The settings, what one key shares, and what a step may know of a request.
    "policy", "state", "protocol",
    // One attempt, and what wraps it.
    "call", "attempt", "total", "hedge", "retry", "fallback",
    // The protocols.
    "http", "custom",
    // What users hold.
    "wall", "layers", "fault", "file", "ops",
];

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/seawall/src");

/// Each path that starts with `root::`, as its first segment and the names after that.
fn paths_from(root: &str, tokens: TokenStream, found: &mut Vec<(String, Vec<String>)>) {
    fn names(tokens: &[TokenTree]) -> Vec<String> {
        let names_in = |token: &TokenTree| match token {
            TokenTree::Ident(name) => vec![name.to_string()],
            TokenTree::Group(group) => names(&Vec::from_iter(group.stream())),
            _ => Vec::new(),
        };
        tokens.iter().flat_map(names_in).collect()
    }
    let is_punct = |token: &TokenTree, c| matches!(token, TokenTree::Punct(p) if p.as_char() == c);
    let tokens = Vec::from_iter(tokens);
    for (index, token) in tokens.iter().enumerate() {
        match (token, &tokens[index + 1..]) {
            (TokenTree::Group(group), _) => paths_from(root, group.stream(), found),
            (TokenTree::Ident(name), [colon, _, rest @ ..])
                if name == root && is_punct(colon, ':') =>
            {
                let path = match &rest[0] {
                    TokenTree::Group(group) => Vec::from_iter(group.stream()),
                    _ => rest.iter().take(4).cloned().collect(),
                };
                let is_list = matches!(rest[0], TokenTree::Group(_));
                for item in path.split(|token| is_list && is_punct(token, ',')) {
                    if let [first, rest @ ..] = &names(item)[..] {
                        found.push((first.clone(), rest.to_vec()));
                    }
                }
            }
            _ => {}
        }
    }
}

fn scan(path: &Path, root: &str, found: &mut Vec<(String, Vec<String>)>) {
    match fs::read_dir(path) {
        Ok(entries) => entries.for_each(|entry| scan(&entry.unwrap().path(), root, found)),
        Err(_) => paths_from(root, fs::read_to_string(path).unwrap().parse().unwrap(), found),
    }
}

#[test]
fn each_module_imports_only_from_those_before_it() {
    let mut exports = Vec::new();
    scan(&Path::new(SOURCE).join("lib.rs"), "self", &mut exports);
    let home: HashMap<_, _> = exports
        .iter()
        .flat_map(|(module, names)| names.iter().map(move |name| (name, module)))
        .collect();
    assert_eq!(home[&"Seawall".to_owned()], "wall");

    let (rank, mut checked) = (|module: &str| ORDER.iter().position(|known| *known == module), 0);
    for entry in fs::read_dir(SOURCE).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module == "lib" {
            continue;
        }
        assert!(rank(module).is_some(), "give `{module}` a place in the order");
        let mut imports = Vec::new();
        scan(&path, "crate", &mut imports);
        for (name, _) in imports {
            let exporter = home.get(&name).filter(|_| rank(&name).is_none());
            let source = exporter.map_or(&name, |module| module);
            assert!(rank(source) <= rank(module), "`{module}` imports `{name}` from `{source}`");
            checked += 1;
        }
    }
    assert!(checked > 200);
}
