//! Asking the operator: `vars_prompt` and `pause`.

use std::time::Duration;

use minijinja::Value;
use serde_json::json;

use super::Run;
use super::context::{StepContext, is_set};
use super::outcome::Outcome;
use crate::model::Play;
use crate::node::Node;
use crate::payload::Args;
use crate::template::{Var, Vars, finals};
use crate::{Error, Event, Mistake};

impl Run<'_> {
    /// An answer is noted under `key`. Of a hidden one only a digest is, so a resumed play asks again.
    async fn answer(
        &self,
        key: String,
        is_hidden: bool,
        ask: impl Future<Output = String>,
    ) -> String {
        let replay = &self.playbook.replay;
        if let Some(earlier) = replay.get(&format!("{key} answer")) {
            return earlier;
        }
        let answer = ask.await;
        match is_hidden {
            true => replay.compare_secret(
                format!("{key} hidden answer"),
                &answer,
                "the answer to a hidden prompt",
            ),
            false => replay.note(format!("{key} answer"), answer.as_str().into()),
        }
        answer
    }

    async fn ask(&self, prompt: &str, echo: bool) -> String {
        self.console.ask(prompt, echo).await.unwrap_or_else(|| {
            self.warn(format_args!(
                "not waiting for an answer to {prompt:?}: standard input is not a terminal"
            ));
            String::new()
        })
    }

    /// `index` is the play's number.
    pub(super) async fn vars_prompt(&self, play: &Play, index: usize) -> Result<Vars, Mistake> {
        let mut answers = Vars::new();
        for prompt in &play.prompts {
            let scope = self.play_scope(play, answers.clone().into());
            let part = |name| prompt.get(name).map(|node| scope.render(node)).transpose();
            let flag = |name, default| {
                is_set(prompt.get(name), name, &scope).map(|it| it.unwrap_or(default))
            };
            let name = part("name")?.unwrap_or_default().to_string();
            if self.playbook.extra.contains_key(&name) {
                continue;
            }
            let (default, is_private, confirms) =
                (part("default")?, flag("private", true)?, flag("confirm", false)?);
            let hint = default.as_ref().filter(|_| !is_private).map(|it| format!(" [{it}]"));
            let question = part("prompt")?.map_or(name.clone(), |it| it.to_string())
                + &hint.unwrap_or_default();
            let ask = async {
                loop {
                    let answer = self.ask(&question, !is_private).await;
                    if !confirms
                        || self.ask(&format!("confirm {question}"), !is_private).await == answer
                    {
                        break answer;
                    }
                    self.warn("the two answers differ");
                }
            };
            let answer = self.answer(format!("prompt {index} {name}"), is_private, ask).await;
            let mut value = Some(answer)
                .filter(|it| !it.is_empty())
                .map(Value::from)
                .or(default)
                .unwrap_or("".into());
            if let Some(scheme) = part("encrypt")? {
                let given = [("value", value), ("scheme", scheme)].into_iter();
                let salts = [("salt", part("salt")?), ("size", part("salt_size")?)];
                let given = finals(given.chain(salts.map(|(name, it)| (name, Value::from(it)))));
                let hash = Node::new_text(
                    "{{ value | string | password_hash(scheme, salt, size) }}",
                    &prompt.at,
                );
                value = scope.with(given.into()).render(&hash)?;
            }
            let is_secret = is_private || scope.origin.has_read_vault();
            answers.insert(name, if is_secret { Var::Secret(value) } else { Var::Final(value) });
        }
        Ok(answers)
    }

    pub(super) async fn pause(
        &self,
        ctx: &StepContext<'_>,
        args: &Args,
        limit: Option<Duration>,
        secret: bool,
    ) -> Result<Outcome, Error> {
        let echo = args.flag("echo", true);
        let length =
            args.seconds("seconds").or(args.seconds("minutes").map(|minutes| minutes * 60));
        let prompt = args.text("prompt").filter(|_| !secret || length.is_none());
        let mut answer = String::new();
        if let Some(length) = length {
            let limit = limit.filter(|limit| *limit < length);
            let wait = async {
                let why = prompt.map(|prompt| format!(": {prompt}")).unwrap_or_default();
                let reason = format!("pausing for {} seconds{why}", length.as_secs_f64());
                self.console.show(&Event::Waiting { hosts: Vec::new(), reason });
                tokio::time::sleep(limit.unwrap_or(length)).await;
                Ok(())
            };
            self.checkpoint.wait_once(ctx.key("paused"), wait).await?;
            if let Some(period) = limit.map(|limit| limit.as_secs()) {
                let msg = format!("Timed out after {period} second(s).");
                return Ok(Outcome::void(
                    json!({"failed": true, "msg": msg, "timedout": {"period": period}}),
                ));
            }
        } else {
            let ask = self.ask(prompt.as_deref().unwrap_or("Press Enter to go on"), echo);
            answer = self.answer(ctx.path.clone(), !echo || secret, ask).await;
        }
        let delta = length.unwrap_or(Duration::ZERO).as_secs();
        let stdout = format!("Paused for {delta} seconds");
        Ok(Outcome::of(
            json!({"rc": 0, "stdout": stdout, "stderr": "", "delta": delta, "echo": echo, "user_input": answer}),
        ))
    }
}
