//! Turns one `[[job]]` of a file into the arguments of `weir write`, and those into a job.

use std::sync::Arc;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgAction, Args, Command, FromArgMatches};
use weir_ingest::{Event, Job, KafkaConfig};
use weir_writer::options::{main_name, may_show_name};

use crate::report::describe;
use crate::write::{WriteArgs, summary};

/// The flags of `weir write` that are about a whole process, or about a single run.
const REFUSED: [&str; 5] = ["dry-run", "metrics", "until-caught-up", "replay", "option"];

/// One key of a job, or of its options.
#[derive(Clone)]
pub(super) struct Setting {
    pub(super) key: String,
    pub(super) is_option: bool,
    pub(super) line: usize,
    pub(super) values: Vec<String>,
}

#[derive(PartialEq)]
pub(super) struct Fault {
    pub(super) line: usize,
    text: String,
}

impl Fault {
    pub(super) fn new(line: usize, key: &str, problem: &str) -> Self {
        let place = if key.is_empty() || !may_show_name(key) {
            String::new()
        } else {
            format!(", key `{key}`")
        };
        Self { line, text: format!("{place}: {problem}") }
    }

    pub(super) fn within(&self, file: &str) -> String {
        format!("{file}, line {}{}", self.line, self.text)
    }
}

impl Setting {
    fn fault(&self, problem: &str) -> Fault {
        Fault::new(self.line, &self.key, problem)
    }

    fn is(&self, key: &str) -> bool {
        !self.is_option && self.key == key
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    file: Arc<str>,
    line: usize,
    settings: Vec<Setting>,
}

impl Entry {
    pub(super) fn new(
        file: Arc<str>,
        line: usize,
        defaults: &[Setting],
        mut settings: Vec<Setting>,
    ) -> Self {
        let is_same = |a: &Setting, b: &Setting| {
            a.is_option == b.is_option && main_name(&a.key) == main_name(&b.key)
        };
        let inherited =
            defaults.iter().filter(|default| !settings.iter().any(|it| is_same(it, default)));
        settings.extend(Vec::from_iter(inherited.cloned()));
        Self { file, line, settings }
    }

    fn get(&self, key: &str) -> Option<&Setting> {
        self.settings.iter().find(|it| it.is(key))
    }

    /// The topic's name in the inputs, if it is a pattern.
    fn pattern(&self) -> Option<String> {
        let urls = self.get("inputs")?.values.iter().filter_map(|it| expanded(it).ok());
        urls.filter_map(|it| Some(KafkaConfig::split_url(&it)?.1.to_owned()))
            .find(|it| it.contains('*'))
    }

    /// Returns the job, and its table unless it is a pattern. A pattern is checked on a topic that would match it.
    pub(super) fn checked_job(self, ceiling: usize) -> Result<(Job, Option<String>), Vec<Fault>> {
        let Some(pattern) = self.pattern() else {
            let job = self.job(&[])?;
            let table = job.check(ceiling).map_err(|error| self.blame(&error.into()))?;
            return Ok((job, table));
        };
        let names: Vec<_> =
            (1..=pattern.matches('*').count()).map(|it| format!("{{{it}}}")).collect();
        if let Some(table) = self.get("table").filter(|it| !it.values.concat().contains("{0}"))
            && let Some(missing) = names.iter().find(|name| !table.values.concat().contains(*name))
        {
            let problem = format!(
                "each topic needs a table of its own. Put {missing} in it, for what that `*` stands for"
            );
            return Err(vec![table.fault(&problem)]);
        }
        let sample = pattern.replace('*', "x");
        let texts = [&[&*sample][..], &vec!["x"; names.len()]].concat();
        self.job(&texts)?.check(ceiling).map_err(|error| self.blame(&error.into()))?;
        let topic = self.parse(&self.arguments(&texts)?)?.topic();
        let mut topics = topic.map_err(|error| self.blame(&error))?.expect("a pattern is a topic");
        topics.url = format!("{}{pattern}", topics.url.strip_suffix(&sample).unwrap_or_default());
        let is_enabled = self.is_enabled()?;
        let make = move |topic: &str, texts: &[&str]| {
            self.job(&[&[topic], texts].concat()).map_err(|faults| {
                let message =
                    Vec::from_iter(faults.iter().map(|it| it.within(&self.file))).join("; ");
                weir_writer::Error::new(weir_writer::ErrorKind::InvalidOptions, message)
            })
        };
        Ok((Job::for_topics(topics, make).enabled(is_enabled), None))
    }

    fn is_enabled(&self) -> Result<bool, Vec<Fault>> {
        self.get("enabled")
            .map_or(Ok(true), |it| switch(it, &it.values).map_err(|fault| vec![fault]))
    }

    /// For a pattern, `texts` are a topic's name and what each `*` stands for.
    fn job(&self, texts: &[&str]) -> Result<Job, Vec<Fault>> {
        let arguments = self.arguments(texts)?;
        let args = self.parse(&arguments)?;
        let heading = format!("Creating {}", args.table);
        let announce = move |event: Event<'_>| match event {
            Event::Planned { table, renamed } if table.positions().is_none() => {
                tracing::info!(
                    "{}",
                    summary::table(&heading, table, renamed).lines().next().unwrap_or_default()
                );
            }
            Event::Finished(turn) if turn.rejected > 0 => {
                tracing::warn!("{} record(s) went to the dead letters", turn.rejected)
            }
            _ => {}
        };
        let job =
            args.job(|pipeline| pipeline.on_event(announce)).map_err(|error| self.blame(&error))?;
        // A job also changes with the files that it names.
        let named = ["schema", "config"].map(|key| self.values(self.get(key)?, texts).ok()?.pop());
        let contents = named
            .into_iter()
            .flatten()
            .map(|path| std::fs::read_to_string(path).unwrap_or_default());
        let revision = Vec::from_iter(arguments.into_iter().chain(contents)).join("\0");
        Ok(job.revision(revision).enabled(self.is_enabled()?))
    }

    fn values(&self, setting: &Setting, texts: &[&str]) -> Result<Vec<String>, Fault> {
        let value = |text: &String| {
            let filled = texts
                .iter()
                .zip(0..)
                .fold(text.clone(), |text, (it, at)| text.replace(&format!("{{{at}}}"), it));
            let is_unfilled =
                |at: &usize| !setting.is_option && filled.contains(&format!("{{{at}}}"));
            if let Some(at) = (0..10).find(is_unfilled) {
                return Err(
                    setting.fault(&format!("the job's topic has no `*` for {{{at}}} to stand for"))
                );
            }
            let value = expanded(&filled).map_err(|problem| setting.fault(&problem))?;
            Ok(match (KafkaConfig::split_url(&value), texts.first()) {
                (Some((brokers, _)), Some(topic)) if setting.is("inputs") => {
                    format!("{}{brokers}/{topic}", KafkaConfig::SCHEME)
                }
                _ => value,
            })
        };
        setting.values.iter().map(value).collect()
    }

    fn arguments(&self, texts: &[&str]) -> Result<Vec<String>, Vec<Fault>> {
        let (command, mut arguments, mut faults) = (command(), Vec::new(), Vec::new());
        for setting in self
            .settings
            .iter()
            .filter(|it| !["table", "inputs", "enabled"].iter().any(|key| it.is(key)))
        {
            match self.values(setting, texts).and_then(|values| flags(&command, setting, &values)) {
                Ok(flags) => arguments.extend(flags),
                Err(fault) => faults.push(fault),
            }
        }
        arguments.push("--".to_owned());
        for (key, most) in [("table", 1), ("inputs", usize::MAX)] {
            match self
                .get(key)
                .filter(|it| (1..=most).contains(&it.values.len()))
                .map(|it| self.values(it, texts))
            {
                Some(Ok(values)) => arguments.extend(values),
                Some(Err(fault)) => faults.push(fault),
                None => faults.push(Fault::new(
                    self.line,
                    key,
                    "every job needs one table, and its inputs",
                )),
            }
        }
        if faults.is_empty() { Ok(arguments) } else { Err(faults) }
    }

    fn parse(&self, arguments: &[String]) -> Result<WriteArgs, Vec<Fault>> {
        let parsed = command()
            .try_get_matches_from(arguments)
            .and_then(|it| WriteArgs::from_arg_matches(&it));
        parsed.map_err(|error| {
            let flag =
                error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
            let key = flag.trim_start_matches('-').split([' ', '=']).next().unwrap_or_default();
            let rendered = error.render().to_string();
            let problem =
                rendered.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            let problem = Vec::from_iter(problem.split_whitespace()).join(" ");
            let line = self
                .get(key)
                .filter(|_| error.kind() != ErrorKind::MissingRequiredArgument)
                .map_or(self.line, |it| it.line);
            vec![Fault::new(line, key, &problem)]
        })
    }

    /// Finds the key that an error is about, by the flag, the option or the location that it names first.
    fn blame(&self, error: &anyhow::Error) -> Vec<Fault> {
        let problem = describe(error);
        let mention = |it: &Setting| match it.is_option {
            true => problem.find(&it.key).or(problem.find(main_name(&it.key))),
            false if it.is("table") || it.is("inputs") => {
                it.values.iter().find_map(|url| problem.find(url.split_inclusive("://").next()?))
            }
            false => problem.find(&format!("--{}", it.key)),
        };
        let named =
            self.settings.iter().filter_map(|it| Some((mention(it)?, it))).min_by_key(|it| it.0);
        vec![named.map_or(Fault::new(self.line, "job", &problem), |(_, it)| it.fault(&problem))]
    }
}

fn command() -> Command {
    WriteArgs::augment_args(Command::new("write").no_binary_name(true))
}

fn flags(command: &Command, setting: &Setting, values: &[String]) -> Result<Vec<String>, Fault> {
    let key = &setting.key;
    if setting.is_option {
        return Ok(vec![format!("--option={key}={}", values.join(","))]);
    }
    if key == "options" {
        return Err(setting.fault(r#"give a table of them, such as { "write.tasks" = 2 }"#));
    }
    if REFUSED.contains(&&**key) {
        return Err(setting.fault(
            "it is no key of a job. Options go into `options`, and `weir run --help` has its flags",
        ));
    }
    let Some(argument) = command.get_arguments().find(|it| it.get_long() == Some(key)) else {
        let error = command.clone().try_get_matches_from([format!("--{key}")]).err();
        let similar = error.as_ref().and_then(|it| it.get(ContextKind::SuggestedArg));
        return Err(setting.fault(&match similar {
            Some(flag) => format!(
                "there is no such key. Did you mean `{}`?",
                flag.to_string().trim_start_matches('-')
            ),
            None => {
                "there is no such key. A job's keys are the flags that `weir write --help` lists"
                    .to_owned()
            }
        }));
    };
    Ok(match argument.get_action() {
        ArgAction::SetTrue => Vec::from_iter(switch(setting, values)?.then(|| format!("--{key}"))),
        ArgAction::Append => values.iter().map(|it| format!("--{key}={it}")).collect(),
        _ => vec![format!("--{key}={}", values.join(","))],
    })
}

fn switch(setting: &Setting, values: &[String]) -> Result<bool, Fault> {
    values.concat().to_ascii_lowercase().parse().map_err(|_| setting.fault("give true or false"))
}

/// Replaces each `${NAME}` with that environment variable. `$${` stands for `${` itself.
pub(super) fn expanded(text: &str) -> Result<String, String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            done.extend([before, "${"]);
            rest = after;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err(
                "`${` needs a variable's name and `}` after it. Write `$${` for the text itself"
                    .to_owned(),
            );
        };
        let value = std::env::var(name)
            .map_err(|_| format!("the environment variable {name} is not set"))?;
        done.extend([before, &value]);
        rest = after;
    }
    Ok(done + rest)
}
