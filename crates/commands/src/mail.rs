//! `--mail-type` and `--mail-user`

use ebbtide_protocol::messages::Mail;
use ebbtide_protocol::messages::mail::Event;

use crate::tell;

/// Without recipients.
pub(crate) fn types(text: &str) -> Result<Mail, String> {
    let mut mail = Mail::default();
    for word in text
        .to_uppercase()
        .split(',')
        .filter(|word| !word.is_empty())
    {
        match (word, Event::from_str_name(&format!("EVENT_{word}"))) {
            (_, Some(event)) => mail.push_events(event),
            ("ALL", _) => {
                let all = [
                    Event::Begin,
                    Event::End,
                    Event::Fail,
                    Event::Requeue,
                    Event::InvalidDepend,
                ];
                mail.events.extend(all.map(i32::from));
            }
            ("TIME_LIMIT_50", _) => mail.percentages.push(50),
            ("TIME_LIMIT_80", _) => mail.percentages.push(80),
            ("TIME_LIMIT_90", _) => mail.percentages.push(90),
            ("ARRAY_TASKS", _) => mail.is_by_task = true,
            ("NONE", _) => return Ok(Mail::default()),
            // It is about burst buffers, which no job has.
            ("STAGE_OUT", _) => {}
            _ => {
                return Err(format!(
                    "`{}` is not an event like BEGIN, END, FAIL or ALL",
                    word.escape_debug()
                ));
            }
        }
    }
    Ok(mail)
}

/// As in Slurm, each `--mail-type` adds to the others, and a job runs whatever its address is.
pub(crate) fn of(types: &[Mail], addresses: Option<&str>) -> Option<Mail> {
    let mut mail = Mail::default();
    for own in types {
        if *own == Mail::default() {
            mail = Mail::default();
        }
        mail.events.extend(&own.events);
        mail.percentages.extend(&own.percentages);
        mail.is_by_task |= own.is_by_task;
    }
    if mail.events.is_empty() && mail.percentages.is_empty() {
        return None;
    }
    let given = addresses
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|own| !own.is_empty());
    let (plain, odd): (Vec<_>, Vec<_>) = given
        .map(String::from)
        .partition(|own| ebbtide_formats::is_mail_address(own));
    for address in &odd {
        tell(
            "ebbtide",
            format_args!(
                "warning: `{}` is not a mail address, and gets no mail",
                address.escape_debug()
            ),
        );
    }
    mail.recipients = plain;
    (odd.is_empty() || !mail.recipients.is_empty()).then_some(mail)
}
