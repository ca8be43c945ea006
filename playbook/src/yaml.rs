//! Reads YAML as Ansible does: with libyaml's grammar, and YAML 1.1's types.

use std::collections::HashMap;
use std::sync::Arc;

use libyaml_safer::{EventData as Event, Mark, Parser, ScalarStyle};
use minijinja::Value;

use crate::Mistake;
use crate::node::{Kind, Node};
use crate::place::{Place, Source};
use crate::source::{self, Inputs};

const CORE_TAGS: &str = "tag:yaml.org,2002:";
const DEEPEST: usize = 64;
/// How much aliases may add to a document: one for a value, and one for each 64 bytes of text.
const MOST_ALIASED: usize = 500_000;

/// Stands in for a `!` that would make the parser panic. Unicode reserves it for such internal use.
const MASK: &str = "\u{fdd0}";

/// As [`parse`], for a file that many hosts or tasks may read. It is parsed again only if it changed.
pub(crate) fn parse_file(source: &Arc<Source>, inputs: &Inputs) -> Result<Node, Mistake> {
    let mut parsed = source::lock(&inputs.parsed);
    if parsed.get(&source.path).is_none_or(|root| root.at.source.text != source.text) {
        parsed.insert(source.path.clone(), parse(source, inputs)?);
    }
    Ok(parsed[&source.path].clone())
}

pub(crate) fn parse(source: &Arc<Source>, inputs: &Inputs) -> Result<Node, Mistake> {
    // libyaml-safer panics on a tag that touches a comma, as in `[web, !db, dns]`, and on a block of
    // text with no final newline. So hide each `!` that may start such a tag, and add the newline.
    let mut text = String::with_capacity(source.text.len() + 1);
    for word in source.text.split_inclusive(char::is_whitespace) {
        let (before_comma, rest) = word.split_at(word.rfind(',').unwrap_or(0));
        text.extend([&before_comma.replace('!', MASK), rest]);
    }
    let is_masked = text.len() != source.text.len();
    let added_line = (!text.ends_with('\n')).then(|| text.lines().count() as u64);
    text.extend(added_line.map(|_| '\n'));
    let mut parser = Parser::new();
    parser.set_input(text.as_bytes());
    let mut reader = Reader {
        parser,
        source,
        secret_source: None,
        inputs,
        anchors: HashMap::new(),
        weight: 0,
        aliased: 0,
        reached: 0,
        in_unsafe: false,
        is_masked,
        added_line,
    };
    let mut document: Option<Node> = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, at) => return Ok(document.unwrap_or_else(|| Node::fixed((), &at))),
            (
                Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. },
                _,
            ) => {}
            (event, at) => match reader.node(event, at, 0)? {
                node if node.is_null() => {}
                node if document.is_some() => {
                    let mistake = node.at.mistake("a second YAML document starts here");
                    return Err(mistake.fix("remove the `---` above this line"));
                }
                node => document = Some(node),
            },
        }
    }
}

struct Anchored {
    node: Node,
    weight: usize,
    height: usize,
}

struct Reader<'a> {
    parser: Parser<&'a [u8]>,
    source: &'a Arc<Source>,
    /// The same text, marked as secret, for the values that have been decrypted.
    secret_source: Option<Arc<Source>>,
    inputs: &'a Inputs,
    anchors: HashMap<String, Anchored>,
    weight: usize,
    aliased: usize,
    /// The greatest depth under the node that is being read.
    reached: usize,
    in_unsafe: bool,
    is_masked: bool,
    /// The line after the final newline, counted from 0, if the source itself has no such newline.
    added_line: Option<u64>,
}

impl Reader<'_> {
    fn place(&self, mark: Mark) -> Place {
        Place {
            source: self.source.clone(),
            line: mark.line as usize + 1,
            column: mark.column as usize + 1,
        }
    }

    /// A word for a message. In a vault it is most likely a password that lacks its quotes.
    fn quotable<'w>(&self, word: &'w str) -> &'w str {
        if self.source.is_secret { "…" } else { word }
    }

    fn next(&mut self) -> Result<(Event, Place), Mistake> {
        let mut event = self.parser.parse().map_err(|error| self.malformed(&error))?;
        if self.is_masked
            && let Event::Scalar { value, style, tag, .. } = &mut event.data
        {
            let was_tag = *style == ScalarStyle::Plain && value.starts_with(MASK);
            *value = value.replace(MASK, "!");
            if was_tag {
                *tag = std::mem::take(value).split(',').next().map(|t| t.replace("!!", CORE_TAGS));
            }
        }
        if let Event::Scalar { value, style: ScalarStyle::Literal | ScalarStyle::Folded, .. } =
            &mut event.data
            && self.added_line == Some(event.end_mark.line)
        {
            // A block that ends the text does not get the newline that was added for the parser.
            let ends_blank = |text: &str| text.trim_end_matches(' ').ends_with('\n');
            let has_it = |rest: &str| ends_blank(rest) == ends_blank(&self.source.text);
            if value.strip_suffix('\n').is_some_and(has_it) {
                value.pop();
            }
        }
        Ok((event.data, self.place(event.start_mark)))
    }

    fn malformed(&self, error: &libyaml_safer::Error) -> Mistake {
        // An open quote or a key with no colon is noticed later than where it is.
        let is_late =
            error.problem().contains("end of stream") || error.problem().contains("expected ':'");
        let at = match error.context_mark().filter(|_| is_late).or(error.problem_mark()) {
            Some(mark) => self.place(mark),
            None => {
                let is_odd =
                    |c: char| (c.is_control() && c != '\t') || matches!(c, '\u{fffe}' | '\u{ffff}');
                let index = self.source.text.lines().position(|line| line.contains(is_odd));
                Place::line_of(self.source, index.unwrap_or(0) + 1)
            }
        };
        let line = at.source_line();
        let indent = &line[..line.len() - line.trim_start().len()];
        let fix = if indent.contains('\t') || error.problem().contains("tab") {
            "indent with spaces, not tabs"
        } else if self.source.text.lines().take(at.line).any(|line| line.contains('\u{a0}')) {
            "there is a non-breaking space on this line or above it; retype it as a plain space"
        } else if line.starts_with("```") {
            "remove the Markdown fence"
        } else if line.contains(": {{") || line.contains("- {{") {
            QUOTE_TEMPLATE
        } else if line.matches(": ").count() > 1 {
            "put quotes around a value that contains `: `"
        } else {
            "check the indentation and the quotes, here and on the line above"
        };
        at.mistake(format!("this is not valid YAML: {}", error.problem())).fix(fix)
    }

    fn node(&mut self, event: Event, mut at: Place, depth: usize) -> Result<Node, Mistake> {
        let (weight, reached, in_unsafe) = (self.weight, self.reached, self.in_unsafe);
        self.reached = depth;
        self.weight += 1;
        check_depth(depth, &at)?;
        let (kind, anchor) = match event {
            Event::Alias { anchor } => {
                let Node { kind, at: first } = self.alias(&anchor, &at, depth)?;
                // Its source is what marks a value as a vault's.
                at.source = first.source;
                (kind, None)
            }
            Event::Scalar { value, anchor, tag: Some(tag), .. } if tag.starts_with("!vault") => {
                (self.decrypted(&value, &mut at), anchor)
            }
            Event::Scalar { value: text, style, anchor, tag, .. } => {
                self.weight += text.len() / 64;
                self.check_tag(tag.as_deref(), &at)?;
                if tag.as_ref().is_some_and(|tag| !tag.ends_with(":null"))
                    && text.is_empty()
                    && style == ScalarStyle::Plain
                {
                    return Err(at.mistake("this tag has no value").fix("remove the tag"));
                }
                (self.scalar(&text, style, tag.as_deref()), anchor)
            }
            Event::SequenceStart { anchor, tag, .. } => {
                self.check_tag(tag.as_deref(), &at)?;
                (self.list(depth)?, anchor)
            }
            Event::MappingStart { anchor, tag, .. } => {
                self.check_tag(tag.as_deref(), &at)?;
                (self.map(depth)?, anchor)
            }
            _ => return Err(at.mistake("this is not valid YAML: a value is missing")),
        };
        let node = Node { kind, at };
        if let Some(anchor) = anchor {
            let (weight, height) = (self.weight - weight, self.reached - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), weight, height });
        }
        self.reached = self.reached.max(reached);
        self.in_unsafe = in_unsafe;
        Ok(node)
    }

    fn alias(&mut self, anchor: &str, at: &Place, depth: usize) -> Result<Node, Mistake> {
        let Some(anchored) = self.anchors.get(anchor) else {
            return Err(at
                .mistake(format!("no anchor `&{}` ends above this alias", self.quotable(anchor)))
                .fix("if this is text that starts with `*`, put it in quotes"));
        };
        self.weight += anchored.weight;
        self.aliased += anchored.weight;
        self.reached = depth + anchored.height;
        check_depth(self.reached, at)?;
        if self.aliased > MOST_ALIASED {
            let problem = format!("aliases expand to more than {MOST_ALIASED} values");
            return Err(at.mistake(problem).fix("use fewer aliases of aliases"));
        }
        Ok(anchored.node.clone())
    }

    /// A `!vault` value that does not open fails only where it is used, since it may be another site's.
    fn decrypted(&mut self, text: &str, at: &mut Place) -> Kind {
        match self.inputs.vault.decrypt(text.as_bytes()) {
            Ok(plain) => {
                let Source { path, text, .. } = &**self.source;
                let as_secret =
                    || Source { path: path.clone(), text: text.clone(), is_secret: true }.into();
                at.source = self.secret_source.get_or_insert_with(as_secret).clone();
                Kind::Fixed(String::from_utf8_lossy(&plain).into())
            }
            Err(mistake) => {
                let text = format!("{{{{ _vault | mandatory('{}') }}}}", mistake.brief());
                Kind::Text { text: text.into(), quoted: true }
            }
        }
    }

    fn check_tag(&mut self, tag: Option<&str>, at: &Place) -> Result<(), Mistake> {
        let Some(tag) = tag else { return Ok(()) };
        match (
            tag.starts_with(CORE_TAGS),
            tag.trim_start_matches(CORE_TAGS).trim_start_matches('!'),
        ) {
            (true, "str" | "int" | "float" | "bool" | "null" | "seq" | "map") => {}
            (false, "unsafe") => self.in_unsafe = true,
            (_, other) => {
                let other = self.quotable(other);
                let mistake = at.mistake(format!("the YAML tag `!{other}` is not supported"));
                return Err(mistake.fix("if this is text that starts with `!`, put it in quotes"));
            }
        }
        Ok(())
    }

    fn scalar(&self, text: &str, style: ScalarStyle, tag: Option<&str>) -> Kind {
        let quoted = style != ScalarStyle::Plain;
        let typed = match tag.and_then(|tag| tag.strip_prefix(CORE_TAGS)) {
            Some("str") => None,
            Some("float") => text.parse::<f64>().ok().map(Value::from),
            Some("int" | "bool" | "null") => resolve(text),
            _ if quoted => None,
            _ => resolve(text),
        };
        match typed {
            Some(value) => Kind::Fixed(value),
            None if self.in_unsafe => Kind::Fixed(text.into()),
            None => Kind::Text { text: text.into(), quoted },
        }
    }

    fn list(&mut self, depth: usize) -> Result<Kind, Mistake> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Kind::List(items.into())),
                (event, at) => items.push(self.node(event, at, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Kind, Mistake> {
        let (mut merged, mut own) = (Vec::new(), Vec::new());
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, at) => self.node(event, at, depth + 1)?,
            };
            if matches!(key.kind, Kind::Map(_) | Kind::List(_)) {
                return Err(key.at.mistake("YAML reads this as a map").fix(QUOTE_TEMPLATE));
            }
            let (event, at) = self.next()?;
            let mut value = self.node(event, at, depth + 1)?;
            if value.is_null() {
                value.at = key.at.clone();
            }
            if key.text() == Some("<<") {
                for base in value.one_or_many().iter().rev() {
                    merged.extend_from_slice(base.map("what `<<` merges")?);
                }
            } else {
                own.push((key, value));
            }
        }
        let mut entries: Vec<(Node, Node)> = Vec::new();
        let mut seen = HashMap::new();
        let tagged =
            merged.into_iter().map(|e| (e, false)).chain(own.into_iter().map(|e| (e, true)));
        for (entry, is_own) in tagged {
            let (index, was_own) = seen.entry(entry.0.literal()).or_insert((entries.len(), false));
            if std::mem::replace(was_own, is_own) {
                let problem = format!("`{}` is given twice; the last one counts", entry.0.name());
                self.inputs
                    .warn(entry.0.at.mistake(problem).fix("remove one, or add a missing `- `"));
            }
            match entries.get_mut(*index) {
                Some(slot) => *slot = entry,
                None => entries.push(entry),
            }
        }
        Ok(Kind::Map(entries.into()))
    }
}

const QUOTE_TEMPLATE: &str = "put quotes around a value that starts with {{, as in \"{{ name }}\"";

fn check_depth(depth: usize, at: &Place) -> Result<(), Mistake> {
    if depth > DEEPEST {
        let problem = format!("this is nested more than {DEEPEST} levels deep");
        return Err(at.mistake(problem).fix("flatten it"));
    }
    Ok(())
}

/// The value of an unquoted scalar, unless it is text. Bare `y` and `n` are text.
pub(crate) fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::from(())),
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        ".nan" | ".NaN" | ".NAN" => Some(f64::NAN.into()),
        _ => number(text),
    }
}

fn number(text: &str) -> Option<Value> {
    let sign: i8 = if text.starts_with('-') { -1 } else { 1 };
    let body = text.strip_prefix(['-', '+']).unwrap_or(text);
    if matches!(body, ".inf" | ".Inf" | ".INF") {
        return Some((f64::INFINITY * f64::from(sign)).into());
    }
    if !body.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let body = body.replace('_', "");
    if body.contains('.') {
        let exponent = body.split_once(['e', 'E']).map(|(_, exponent)| exponent);
        if exponent.is_some_and(|exponent| !exponent.starts_with(['-', '+'])) {
            return None;
        }
        return body.parse::<f64>().ok().map(|float| (float * f64::from(sign)).into());
    }
    let digits = |text: &str, radix| {
        i128::from_str_radix(text, radix).ok().filter(|_| !text.starts_with(['-', '+']))
    };
    let whole = if let Some(hex) = body.strip_prefix("0x") {
        digits(hex, 16)?
    } else if let Some(binary) = body.strip_prefix("0b") {
        digits(binary, 2)?
    } else if body.starts_with('0') {
        digits(&body, 8)?
    } else {
        // 1:30 is ninety.
        let mut parts = body.split(':');
        let first = digits(parts.next()?, 10)?;
        parts.try_fold(first, |total, part| {
            let sixtieths = digits(part, 10).filter(|n| *n < 60 && part.len() <= 2)?;
            total.checked_mul(60)?.checked_add(sixtieths)
        })?
    } * i128::from(sign);
    Some(i64::try_from(whole).map_or(whole.into(), Value::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let node = parse(&Source::inline("t.yml", text), &Inputs::default());
        node.map(|node| node.name()).map_err(|mistake| mistake.to_string())
    }

    #[test]
    fn scalars_have_the_types_that_ansible_gives_them() {
        assert_eq!(
            read(
                "[y, n, no, On, 0644, 089, 1:30, 80:80, 1e3, 1.0e+3, 1_000, '1', 1.2.3, ~, -0x10]"
            ),
            Ok("['y', 'n', False, True, 420, '089', 90, '80:80', '1e3', 1000.0, 1000, '1', \
                '1.2.3', None, -16]"
                .into())
        );
    }

    #[test]
    fn a_maps_own_keys_beat_merged_ones_and_the_first_merge_beats_the_second() {
        let merged = read("- &a {x: 1, y: 1}\n- &b {x: 2, z: 2}\n- {y: 3, <<: [*a, *b]}").unwrap();
        assert!(merged.ends_with("{'x': 1, 'z': 2, 'y': 3}]"), "{merged}");
    }

    #[test]
    fn brackets_and_quotes_may_continue_at_any_indentation() {
        let text = "- a: [\n    1,\n  2\n  ]\n  b: \"x\n  y\"\n  c: {\n  k: v\n}\n";
        assert_eq!(read(text), Ok("[{'a': [1, 2], 'b': 'x y', 'c': {'k': 'v'}}]".into()));
    }

    #[test]
    fn an_exclamation_mark_before_a_comma_is_text_unless_it_starts_a_value() {
        let texts = read("- [a!, 'web,!db,x', !!str 1]\n- all,!db,x\n- |\n  !a,b");
        assert_eq!(texts, Ok("[['a!', 'web,!db,x', '1'], 'all,!db,x', '!a,b']".into()));
        assert!(read("[web, !db, dns]").unwrap_err().contains("1:7: the YAML tag `!db` is not"));
        assert!(read("[!!str, a]").unwrap_err().contains("this tag has no value"));
    }

    #[test]
    fn a_block_at_the_end_has_a_final_newline_only_if_the_text_has() {
        for (text, value) in [
            ("- |\n  a\n  b", r"a\nb"),
            ("- |\n  a\n  b\n", r"a\nb\n"),
            ("- >\n  a\n  b", "a b"),
            ("- |-\n  a", "a"),
            ("- |+\n  a", "a"),
            ("- |+\n  a\n  ", r"a\n"),
            ("- |\n  a\n  ", r"a\n"),
            ("- |\n  a\n# b", r"a\n"),
        ] {
            assert_eq!(read(text), Ok(format!("['{value}']")), "{text:?}");
        }
    }

    #[test]
    fn a_mistake_in_a_vault_quotes_none_of_it() {
        for text in ["a: hunter2: b", "a: *hunter2", "a: !hunter2 b"] {
            let source = Source { path: "v.yml".into(), text: text.into(), is_secret: true };
            let mistake = parse(&source.into(), &Inputs::default()).err().unwrap().to_string();
            assert!(mistake.starts_with("v.yml:1:") && !mistake.contains("hunter2"), "{mistake}");
        }
    }

    #[test]
    fn a_file_is_parsed_again_only_when_it_has_changed() {
        let inputs = Inputs::default();
        let parse = |text| parse_file(&Source::inline("t.yml", text), &inputs).unwrap();
        assert!(Arc::ptr_eq(&parse("a: 1").at.source, &parse("a: 1").at.source));
        assert_eq!(parse("a: 2").name(), "{'a': 2}");
    }

    #[test]
    fn no_text_makes_the_reader_panic() {
        let pieces: Vec<&str> = "a~- ~: ~:~\n~\n  ~ ~|~>-~|2~'~\"~\\~\\u~[~]~{~}~,~#~&a~*a~!~!!~%~? ~---~...~\t~é~\u{85}~\u{1}~<<~0".split('~').collect();
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..50_000 {
            let text: String =
                (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(std::panic::catch_unwind(|| read(&text)).is_ok(), "{text:?}");
        }
    }

    #[test]
    fn alias_bombs_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x, x]\n".to_owned();
        let mut tower = bomb.clone();
        for level in 1..100 {
            let below = level - 1;
            bomb += &format!("a{level}: &a{level} [*a{below}, *a{below}]\n");
            tower += &format!("a{level}: &a{level} [*a{below}]\n");
        }
        assert!(read(&bomb).unwrap_err().contains("aliases expand"));
        assert!(read(&tower).unwrap_err().contains("levels deep"));
        assert!(read(&"- ".repeat(100_000)).unwrap_err().contains("levels deep"));
        assert!(read(&"[".repeat(100_000)).is_err());
        assert!(read("&a [*a]").unwrap_err().contains("no anchor"));
    }
}
