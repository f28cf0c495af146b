use uct::Packer;

fn as_a_reader<'a>(packer: &'a mut Packer<'_>) -> &'a mut dyn std::io::Read {
    packer
}

fn main() {}
