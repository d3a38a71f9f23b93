//! What happens to each field of a record.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_lc_rs::hmac;
use weir_writer::column_name;

/// A field, and the fields inside it that something happens to. A list stands for its elements.
#[derive(Default)]
pub(crate) struct Node {
    name: String,
    pub(crate) is_dropped: bool,
    pub(crate) is_hashed: bool,
    pub(crate) new_name: Option<String>,
    pub(super) children: Vec<Node>,
    was_seen: AtomicBool,
}

/// The node of a field that nothing happens to.
static UNTOUCHED: Node = Node {
    name: String::new(),
    is_dropped: false,
    is_hashed: false,
    new_name: None,
    children: Vec::new(),
    was_seen: AtomicBool::new(false),
};

pub(crate) struct Editor {
    pub(crate) root: Node,
    key: hmac::Key,
    /// Whether any value is dropped or hashed.
    pub(crate) hides: bool,
}

/// Returns the stored form of a name, with one letter case for the characters beyond ASCII.
pub(super) fn caseless(name: &str) -> Cow<'_, str> {
    let stored = column_name(name);
    if !stored.contains("_u") {
        return stored;
    }
    let escaped = |part: &str| char::from_u32(u32::from_str_radix(part.get(..4)?, 16).ok()?);
    let mut parts = stored.split("_u");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match escaped(part).filter(|it| !it.is_ascii()) {
            Some(letter) => {
                text.extend(letter.to_uppercase().flat_map(char::to_lowercase));
                text.push_str(&part[4..]);
            }
            None => text.extend(["_u", part]),
        }
    }
    column_name(&text).into_owned().into()
}

impl Node {
    /// Returns the node of the field that the input calls `given`. As with a table's columns, the letter
    /// case and the spelling of other characters do not matter.
    pub(crate) fn child(&self, given: &str) -> &Self {
        if self.children.is_empty() {
            return &UNTOUCHED;
        }
        let stored = caseless(given);
        let is_it = |child: &&Self| match child.name.contains('.') {
            true => given.contains('.') && child.name == given.to_lowercase(),
            false => child.name.eq_ignore_ascii_case(&stored),
        };
        let found = self.children.iter().find(is_it);
        found
            .filter(|it| !it.was_seen.load(Ordering::Relaxed))
            .iter()
            .for_each(|it| it.was_seen.store(true, Ordering::Relaxed));
        found.unwrap_or(&UNTOUCHED)
    }

    /// Makes the `change` to the field at `path`, and to one that has those dots in its own name.
    pub(super) fn change(&mut self, path: &str, change: &impl Fn(&mut Self)) {
        let Some((first, rest)) = path.split_once('.') else {
            return change(self.entry(&caseless(path)));
        };
        change(self.entry(path));
        self.entry(&caseless(first)).change(rest, change);
    }

    fn entry(&mut self, name: &str) -> &mut Self {
        let found = self.children.iter().position(|child| child.name.eq_ignore_ascii_case(name));
        let index = found.unwrap_or_else(|| {
            self.children.push(Self { name: name.to_owned(), ..Self::default() });
            self.children.len() - 1
        });
        &mut self.children[index]
    }

    /// Whether a record has had the field at `path`, or has lost one around it.
    pub(crate) fn has_seen(&self, path: &str) -> bool {
        let seen = |name: &str| {
            let mut children = self.children.iter();
            children.find(|it| {
                it.name.eq_ignore_ascii_case(name) && it.was_seen.load(Ordering::Relaxed)
            })
        };
        match path.split_once('.') {
            None => seen(&caseless(path)).is_some(),
            Some((first, rest)) => {
                seen(path).is_some()
                    || seen(&caseless(first)).is_some_and(|it| it.is_dropped || it.has_seen(rest))
            }
        }
    }

    pub(crate) fn hides(&self) -> bool {
        self.is_dropped || self.is_hashed
    }

    pub(crate) fn name_for<'a>(&'a self, given: &'a str) -> &'a str {
        self.new_name.as_deref().unwrap_or(given)
    }
}

impl Editor {
    pub(super) fn new(root: Node, key: &[u8], hides: bool) -> Self {
        Self { root, key: hmac::Key::new(hmac::HMAC_SHA256, key), hides }
    }

    pub(crate) fn hash(&self, text: &str) -> String {
        hex::encode(hmac::sign(&self.key, text.as_bytes()))
    }

    /// Whether this column of the table holds hashes.
    pub(crate) fn hashes_into(&self, column: &str) -> bool {
        self.root
            .children
            .iter()
            .any(|it| it.is_hashed && it.name_for(&it.name).eq_ignore_ascii_case(column))
    }
}
