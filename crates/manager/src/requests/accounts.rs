//! What `sacctmgr` does.

use ebbtide_site::{Accounting, Directory, Owner};

use super::{require_administrator, require_operator};
use crate::dispatcher::Dispatcher;
use crate::model::{Caller, Transaction};
use crate::refusal::Refusal;

/// What has come of a change to the accounts.
#[derive(Debug, PartialEq)]
pub enum AccountsChanged {
    /// It has been made, now or by an earlier try.
    Done,
    /// It did not build on the present accounts, which are these.
    Outdated(Accounting),
}

/// `resets` says whose usage goes back to nothing: each like `account/user`, `account/` or `qos`.
pub(crate) fn set_accounting(
    dispatcher: &mut Dispatcher,
    caller: &Caller,
    mut accounting: Accounting,
    resets: &[String],
) -> Result<AccountsChanged, Refusal> {
    let site = &mut dispatcher.runner.site;
    require_operator(caller, site, "change accounts")?;
    let old = site.accounts.directory();
    if accounting.revision != old.accounting().revision {
        return Ok(match accounting.nonce == old.accounting().nonce {
            true => AccountsChanged::Done,
            false => AccountsChanged::Outdated(old.accounting().clone()),
        });
    }
    accounting.revision += 1;
    let new = Directory::new(accounting)?;

    let is_dropped = |&Owner {
                          account, user, qos, ..
                      }: &Owner| {
        old.membership(account, user).is_some() && new.membership(account, user).is_none()
            || old.qos(qos).is_some() && new.qos(qos).is_none()
    };
    let owners = dispatcher
        .runner
        .jobs
        .tally
        .by_owner()
        .map(|(owner, _)| owner);
    if let Some(owner) = owners.filter(is_dropped).min() {
        return Err(Refusal::AccountInUse {
            user: owner.user.into(),
            account: owner.account.into(),
            qos: owner.qos.into(),
        });
    }
    let mut users = old.accounting().users.iter().chain(&new.accounting().users);
    if users.any(|user| old.level(&user.name) != new.level(&user.name)) {
        require_administrator(caller, site, "change who is an operator")?;
    }

    let out = &mut dispatcher.runner.out;
    for own in new.accounting().amendments_since(old.accounting()) {
        out.record(Transaction::new(
            &caller.name,
            &own.action,
            own.subject,
            own.settings,
        ));
    }
    for key in resets {
        out.record(Transaction::new(
            &caller.name,
            "Reset Usage",
            key,
            "RawUsage=0",
        ));
    }
    site.accounts.replace(new, resets);
    site.make_queues_of_accounts();
    dispatcher.unsaved.accounting = true;
    dispatcher.follow_site();
    Ok(AccountsChanged::Done)
}
