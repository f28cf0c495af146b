//! Any variable is refused by its name, or gives a value that can be shown and read back.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use uct::Settings;
use uct::settings::Entry;

static SCHEMA: LazyLock<Vec<&dyn Entry>> = LazyLock::new(uct_tag::settings::schema);

libfuzzer_sys::fuzz_target!(init: uct_fuzz::sow(seeds()), |input: &[u8]| {
    let Some((&choice, text)) = input.split_first() else { return };
    let text = OsStr::from_bytes(text);
    let Some(&entry) = SCHEMA.get(usize::from(choice)) else {
        return drop(Settings::from_vars(&SCHEMA, [(text, "1")]));
    };
    match Settings::from_vars(&[entry], [(entry.variable(), text)]) {
        Err(error) => assert!(error.to_string().contains(&entry.variable())),
        Ok((settings, _)) => {
            let shown = entry.current(&settings);
            assert_eq!(entry.current(&entry.apply(settings, &shown).unwrap()), shown);
        }
    }
});

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    (0..).zip(SCHEMA.iter()).flat_map(|(choice, entry)| {
        let texts = [(choice, entry.default_text().to_owned()), (choice, entry.accepts())];
        let texts = texts.into_iter().chain([(u8::MAX, entry.variable())]);
        texts.map(|(choice, text)| [&[choice], text.as_bytes()].concat())
    })
}
