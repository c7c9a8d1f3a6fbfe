//! A mapping of the file, with the mappings that it inherits from behind it.

use super::error::{ConfigError, quoted};
use super::hiding::{hide, is_secret_setting};
use super::keys::{self, Keys};
use super::reader::{Purpose, Reader, Stray};
use super::tree::{Content, Entry, Node};
use super::value::Value;
use super::{Result, Secret, spelling};

#[derive(Clone)]
pub struct Section<'a> {
    pub reader: &'a Reader<'a>,
    /// Such as `forwarder.queue`.
    name: String,
    /// Where the section starts, or where its parent does if the file lacks it.
    pub line: usize,
    /// Every key in the order of precedence.
    settings: Vec<Setting<'a>>,
}

/// One key, not yet interpreted.
#[derive(Clone)]
pub struct Setting<'a> {
    reader: &'a Reader<'a>,
    name: String,
    entry: &'a Entry,
    /// How many mappings take precedence over the one that holds it.
    pub layer: usize,
}

impl<'a> Section<'a> {
    pub fn root(reader: &'a Reader<'a>, node: &'a Node) -> Result<Self> {
        Self::of(reader, String::new(), node.line, node)
    }

    fn of(reader: &'a Reader<'a>, name: String, line: usize, node: &'a Node) -> Result<Self> {
        let entries = match &node.content {
            Content::Map(entries) => entries.as_slice(),
            Content::Null => &[],
            Content::Text(_) | Content::List(_) => {
                let name = if name.is_empty() { "the file" } else { &name };
                let message =
                    format!("{name} must hold `key: value` lines, with a space after each colon");
                return Err(reader.error(line, message));
            }
        };
        let settings = entries.iter().map(|entry| Setting {
            reader,
            name: join(&name, &shown_key(entries, entry)),
            entry,
            layer: 0,
        });
        Ok(Self {
            reader,
            settings: settings.collect(),
            name,
            line,
        })
    }

    /// This section, taking from `parent` whatever it does not set.
    pub fn over(&self, parent: &Self) -> Self {
        let mut section = self.clone();
        let layers = self.settings.last().map_or(0, |last| last.layer + 1);
        section
            .settings
            .extend(parent.settings.iter().map(|setting| Setting {
                layer: setting.layer + layers,
                ..setting.clone()
            }));
        section
    }

    /// The mapping under `key`, merged through the layers. It is empty if the file lacks it.
    pub fn section(&self, key: &str) -> Result<Self> {
        let mut merged = Self {
            reader: self.reader,
            name: join(&self.name, key),
            line: self.find(key).map_or(self.line, |found| found.entry.line),
            settings: Vec::new(),
        };
        for setting in self.settings.iter().filter(|setting| setting.key() == key) {
            let Entry { line, node, .. } = setting.entry;
            merged = merged.over(&Self::of(self.reader, setting.name.clone(), *line, node)?);
        }
        Ok(merged)
    }

    /// The mappings listed under `key`.
    pub fn sections(&self, key: &str) -> Result<Vec<Self>> {
        let Some(setting) = self.find(key) else {
            return Ok(Vec::new());
        };
        let Content::List(items) = &setting.entry.node.content else {
            return Err(setting.error("must be a list; start each item with `- `"));
        };
        let sections = items.iter().enumerate().map(|(index, item)| {
            let name = format!("{}[{index}]", setting.name);
            Self::of(self.reader, name, item.line, item)
        });
        sections.collect()
    }

    pub fn settings(&self) -> &[Setting<'a>] {
        &self.settings
    }

    /// Whether `key` is written at all, even with no value.
    pub fn mentions(&self, key: &str) -> bool {
        self.settings.iter().any(|setting| setting.key() == key)
    }

    /// Whether `admin` is reading, and one of `keys` has a variable. The service may have another
    /// value for it than this shell, and a default hides that.
    pub fn may_differ_in_service(&self, keys: &[&str]) -> bool {
        self.reader.purpose == Purpose::Admin
            && (self.settings.iter()).any(|it| keys.contains(&it.key()) && it.has_variable())
    }

    pub fn find(&self, key: &str) -> Option<&Setting<'a>> {
        (self.settings.iter()).find(|setting| setting.key() == key && !setting.is_null())
    }

    /// The value of `key`. For `admin`, one that cannot be worked out counts as absent.
    pub fn get(&self, key: &str) -> Result<Option<Value<'a>>> {
        let value = self.find(key).map(Setting::value).transpose();
        self.reader.needed_to_run(value, || None)
    }

    /// As [`Self::get`], with `""` absent too, which is how SDP's file leaves a setting out.
    pub fn filled(&self, key: &str) -> Result<Option<Value<'a>>> {
        Ok(self.get(key)?.filter(|value| !value.text().is_empty()))
    }

    pub fn read<T>(
        &self,
        key: &str,
        interpret: impl FnOnce(&Value<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.filled(key)?.as_ref().map(interpret).transpose()
    }

    pub fn require(&self, key: &str) -> Result<Value<'a>> {
        let value = self.find(key).map(Setting::value).transpose()?;
        (value.filter(|value| !value.text().is_empty())).ok_or_else(|| self.missing(key))
    }

    /// The secret under `key`, or in the file that `key-file` names.
    pub fn secret(&self, key: &str) -> Result<Option<Value<'a>>> {
        let inline = self.find(key);
        let file = self.find(&format!("{key}-file"));
        match (inline, file) {
            (Some(inline), Some(file)) if inline.layer == file.layer => {
                Err(file.error(format!("`{key}` is set too; remove one of the two")))
            }
            (Some(inline), Some(file)) if inline.layer < file.layer => inline.value().map(Some),
            (_, Some(file)) => file.value()?.secret_in_file().map(Some),
            (inline, None) => inline.map(Setting::value).transpose(),
        }
    }

    pub fn require_secret(&self, key: &str) -> Result<Secret> {
        match self.secret(key)? {
            Some(value) if !value.text().is_empty() => Ok(value.secret()),
            _ => Err(self.error(format!("needs a value for `{key}` or `{key}-file`"))),
        }
    }

    pub fn login(&self) -> Result<super::Login> {
        Ok(super::Login {
            username: self.require("username")?.string()?,
            password: self.require_secret("password")?,
        })
    }

    pub fn missing(&self, key: &str) -> ConfigError {
        self.error(format!("needs a value for `{key}`"))
    }

    pub fn error(&self, message: impl AsRef<str>) -> ConfigError {
        let message = format!("{} {}", self.name, message.as_ref());
        self.reader.error(self.line, message)
    }

    /// For a section that is ours alone: any other key is an error.
    pub fn allow_only(&self, groups: &[Keys]) -> Result<()> {
        let known = groups.concat();
        // A filter in the wrong place is refused already, and must not stop a start.
        let is_refused_filter = |stranger: &Setting| {
            keys::filter_meant_by(stranger.key()).is_some()
                && matches!(self.reader.stray(&stranger.name), Some(Stray::Misplaced(_)))
        };
        let Some(stranger) = self.strangers(&known).find(|it| !is_refused_filter(it)) else {
            return Ok(());
        };
        if let Some(Stray::Misplaced(error)) = self.reader.stray(&stranger.name) {
            return Err(error);
        }
        let advice = match spelling::likely(stranger.key(), known.iter().copied()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("the keys here are {}", known.join(", ")),
        };
        Err(stranger.unknown(&advice))
    }

    /// For a section shared with SDP: any other key is noted, unless it looks like one of ours.
    pub fn allow_foreign(&self, groups: &[Keys]) -> Result<()> {
        self.allow_foreign_and(groups, &[])
    }

    /// `also` are ours too, but a key may look like one of them.
    pub fn allow_foreign_and(&self, groups: &[Keys], also: &[&str]) -> Result<()> {
        let known = groups.concat();
        (self.strangers(&known))
            .filter(|stranger| !also.contains(&stranger.key()))
            .try_for_each(|stranger| stranger.pass_over(&known))
    }

    fn strangers(&self, known: &[&str]) -> impl Iterator<Item = &Setting<'a>> {
        (self.settings.iter()).filter(|setting| !known.contains(&setting.key()))
    }
}

impl<'a> Setting<'a> {
    pub fn key(&self) -> &'a str {
        &self.entry.key
    }

    pub fn is_null(&self) -> bool {
        matches!(self.entry.node.content, Content::Null)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.entry.node.content, Content::List(_))
    }

    /// Whether its value, its items or those of its keys depend on the environment.
    fn has_variable(&self) -> bool {
        let has = |node: &Node| match &node.content {
            Content::Text(text) => text.replace("$${", "").contains("${"),
            _ => false,
        };
        let has_in_items = |node: &Node| match &node.content {
            Content::List(items) => items.iter().any(|it| has(it)),
            _ => has(node),
        };
        // No setting goes deeper, and aliases could make a deeper walk endless.
        match &self.entry.node.content {
            Content::Map(entries) => entries.iter().any(|it| has_in_items(&it.node)),
            _ => has_in_items(&self.entry.node),
        }
    }

    pub fn value(&self) -> Result<Value<'a>> {
        self.scalar(&self.entry.node)
    }

    /// A YAML list, or one value with commas.
    pub fn list(&self) -> Result<Vec<Value<'a>>> {
        match &self.entry.node.content {
            Content::List(items) => items.iter().map(|item| self.scalar(item)).collect(),
            _ => Ok(self.value()?.split(',')),
        }
    }

    /// The items of a YAML list, with `None` for one that is null. Anything else has none.
    pub fn items(&self) -> Result<Vec<Option<Value<'a>>>> {
        let Content::List(items) = &self.entry.node.content else {
            return Ok(Vec::new());
        };
        let item = |node: &Node| match node.content {
            Content::Null => Ok(None),
            _ => self.scalar(node).map(Some),
        };
        items.iter().map(|node| item(node)).collect()
    }

    /// Its keys if it is a mapping, without those of any that it inherits from.
    pub fn mapping(&self) -> Option<Vec<Self>> {
        let Entry { line, node, .. } = self.entry;
        let own = Section::of(self.reader, self.name.clone(), *line, node).ok();
        own.filter(|_| !self.is_null()).map(|it| it.settings)
    }

    fn scalar(&self, node: &Node) -> Result<Value<'a>> {
        let text = match &node.content {
            Content::Text(text) => self.reader.expand(text).map_err(|why| self.error(why))?,
            Content::Null => String::new(),
            Content::List(_) | Content::Map(_) => {
                return Err(self.error("must be one value; quote it if it starts with [ or {"));
            }
        };
        Ok(self.with_text(text))
    }

    pub fn with_text(&self, text: String) -> Value<'a> {
        Value::new(self.reader, self.name.clone(), self.entry.line, text)
    }

    /// Notes a key that its section does not have, or fails if it is probably a slip for one.
    pub fn pass_over(&self, known: &[&str]) -> Result<()> {
        let key = self.key();
        let meant = match self.reader.stray(&self.name) {
            Some(Stray::Misplaced(error)) if keys::TO_QUEUE_DIR.contains(&key) => {
                return Err(error);
            }
            Some(Stray::Misplaced(_)) => return Ok(()),
            Some(Stray::Sdps) => None,
            None if keys::LOOKALIKES.contains(&key) => None,
            None => spelling::near_miss(key, known.iter().copied()),
        };
        let slip = |meant| self.unknown(&format!("did you mean `{meant}`?"));
        match meant {
            Some(meant) if keys::ADDED_SINCE_0_1.contains(&meant) => {
                self.reader.refuse(slip(meant))
            }
            Some(meant) => return Err(slip(meant)),
            None => self.unused(),
        }
        Ok(())
    }

    /// Refuses a key that has no effect where it stands, and returns the refusal.
    pub fn refuse_as_misplaced(&self, advice: &str) -> ConfigError {
        let message = format!("{} has no effect here; {advice}", quoted(&self.name));
        let refusal = self.reader.error(self.entry.line, message);
        let stray = Stray::Misplaced(refusal.clone());
        self.reader.note_stray(self.name.clone(), stray);
        self.reader.refuse(refusal.clone());
        refusal
    }

    /// Refuses a key that is neither ours nor SDP's, and returns the refusal.
    pub fn refuse_as_unknown(&self, advice: &str) -> ConfigError {
        let refusal = self.unknown(advice);
        self.reader.refuse(refusal.clone());
        refusal
    }

    /// As [`Self::refuse_as_unknown`], in a way that stops a start in no section.
    pub fn refuse_as_slip(&self, advice: &str) -> ConfigError {
        let refusal = self.refuse_as_unknown(advice);
        let stray = Stray::Misplaced(refusal.clone());
        self.reader.note_stray(self.name.clone(), stray);
        refusal
    }

    /// Lets the key load, however much it looks like a slip for one that its section has.
    pub fn leave_to_sdp(&self) {
        self.reader.note_stray(self.name.clone(), Stray::Sdps);
    }

    pub fn unused(&self) {
        self.reader.unused(self.entry.line, self.name.clone());
    }

    pub fn error(&self, message: impl AsRef<str>) -> ConfigError {
        self.with_text(String::new()).error(message)
    }

    fn unknown(&self, advice: &str) -> ConfigError {
        let message = format!("unknown key {}; {advice}", quoted(&self.name));
        self.reader.error(self.entry.line, message)
    }
}

/// In `{password: a,b}`, the secret's second half becomes a key.
fn shown_key(entries: &[Entry], entry: &Entry) -> String {
    let mut same_line = (entries.iter())
        .take_while(|other| other.key != entry.key)
        .filter(|other| other.line == entry.line);
    let has_no_value = matches!(entry.node.content, Content::Null);
    match has_no_value && same_line.any(|other| is_secret_setting(&other.key)) {
        true => "<hidden>".into(),
        false => hide(&entry.key),
    }
}

fn join(section: &str, key: &str) -> String {
    match section {
        "" => key.to_owned(),
        _ => format!("{section}.{key}"),
    }
}
