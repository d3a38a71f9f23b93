//! Patterns of topics' names, in which `*` stands for any text.

/// Returns the text of `topic` that each `*` stands for, or `None` if it does not match. An earlier `*` takes as
/// little as it can. Kafka's own topics match only a pattern that starts as they do.
pub(super) fn wildcards<'a>(pattern: &str, topic: &'a str) -> Option<Vec<&'a str>> {
    let mut pieces = pattern.split('*');
    let (first, last) = (pieces.next()?, pieces.next_back()?);
    let mut rest = topic.strip_prefix(first)?.strip_suffix(last)?;
    let mut texts = Vec::new();
    for piece in pieces {
        let (text, after) = rest.split_once(piece)?;
        texts.push(text);
        rest = after;
    }
    texts.push(rest);
    // Such a text would not be a name of its own in a path.
    let is_no_name = |text: &&str| text.trim_matches('.').is_empty();
    let is_internal = topic.starts_with('_') && first.is_empty();
    (!is_internal && !texts.iter().any(is_no_name)).then_some(texts)
}

#[cfg(test)]
mod tests {
    use super::wildcards;

    #[test]
    fn a_star_stands_for_a_name() {
        assert_eq!(wildcards("shop.*", "shop.public.orders"), Some(vec!["public.orders"]));
        assert_eq!(wildcards("shop.*.*-v1", "shop.public.a.b-v1"), Some(vec!["public", "a.b"]));
        for topic in ["shop.", "shop...", "shops.x"] {
            assert_eq!(wildcards("shop.*", topic), None, "{topic}");
        }
        assert_eq!(wildcards("*", "__consumer_offsets"), None);
        assert_eq!(wildcards("a*a", "a"), None);
    }
}
