//! The Java client's `sasl.jaas.config`: `MODULE FLAG name="value" …;`

pub struct Login {
    pub module: String,
    pub options: Vec<(String, String)>,
}

pub fn parse(text: &str) -> Option<Login> {
    let (module, rest) = text.split_once(char::is_whitespace)?;
    let after_flag = rest
        .trim_start()
        .trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let mut rest = after_flag.trim_start();
    let mut options = Vec::new();
    while !matches!(rest, "" | ";") {
        let (name, after) = rest.split_once('=')?;
        let name = name.trim();
        if name.is_empty() || name.contains(char::is_whitespace) {
            return None;
        }
        let (value, after) = value(after.trim_start())?;
        options.push((name.to_owned(), value));
        rest = after.trim();
    }
    let module = module.to_owned();
    Some(Login { module, options })
}

/// A bare or quoted value, and what follows it.
fn value(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let quote = characters.next()?;
    if !matches!(quote, '"' | '\'') {
        let end = text.find(|c: char| c.is_whitespace() || c == ';');
        let (value, rest) = text.split_at(end.unwrap_or(text.len()));
        return Some((value.to_owned(), rest));
    }
    let mut value = String::new();
    loop {
        match characters.next()? {
            '\\' => value.push(characters.next()?),
            character if character == quote => return Some((value, characters.as_str())),
            character => value.push(character),
        }
    }
}
