//! Builds core dumps from the byte offsets in `cudacoredump.h`, independently of the parser's structs.

const SHT_LOUSER: u32 = 0x8000_0000;
const SHN_LORESERVE: usize = 0xff00;
pub const GRID_ID: u64 = 41 << 32;

pub fn write_field(data: &mut [u8], offset: usize, value: &[u8]) {
    data[offset..][..value.len()].copy_from_slice(value);
}

/// Returns `bytes` bytes with each of `fields` at its offset. A field that an older driver lacks is cut off.
fn encode_entry(bytes: usize, fields: &[(usize, &[u32])]) -> Vec<u8> {
    let mut entry = vec![0; 256];
    for (offset, words) in fields {
        write_field(&mut entry, *offset, &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())));
    }
    entry.truncate(bytes);
    entry
}

fn split_words(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

#[derive(Clone, Copy)]
pub struct EntrySizes {
    grid: usize,
    sm: usize,
    block: usize,
    warp: usize,
    lane: usize,
}

pub const R400: EntrySizes = EntrySizes { grid: 104, sm: 8, block: 24, warp: 32, lane: 48 };
pub const R580: EntrySizes = EntrySizes { grid: 136, sm: 48, block: 56, warp: 64, lane: 56 };
pub const FUTURE: EntrySizes = EntrySizes { grid: 200, sm: 72, block: 80, warp: 104, lane: 88 };

/// The state of an SM, and of the warp with threads (0, 2, 1) to (3, 2, 1) of its block (5, 6, 7) of size (32, 4, 2).
#[derive(Clone, Default)]
pub struct Fault {
    pub sm_exception: u32,
    pub sm_error_pc: Option<u64>,
    pub warp_error_pc: Option<u64>,
    pub is_at_breakpoint: bool,
    pub active_lanes: u32,
    pub lane_exceptions: [u32; 4],
    pub lane_pc: u64,
    /// Those of lane 2, the innermost first.
    pub return_addresses: Vec<u64>,
    pub kernel_address: u64,
}

#[derive(Default)]
struct ElfWriter {
    data: Vec<u8>,
    headers: Vec<u8>,
}

impl ElfWriter {
    /// Adds a section under entry `parent.1` of section `parent.0`, and returns its index.
    fn add_section(&mut self, type_offset: u32, parent: (u32, u32), entries: &[Vec<u8>]) -> u32 {
        let data = entries.concat();
        self.headers.extend(encode_entry(
            64,
            &[
                (4, &[SHT_LOUSER + type_offset]),
                (24, &[64 + self.data.len() as u32]),
                (32, &[data.len() as u32]),
                (40, &[parent.0, parent.1]),
                (56, &[entries.first().map_or(0, Vec::len) as u32]),
            ],
        ));
        self.data.extend(data);
        self.headers.len() as u32 / 64
    }

    fn encode_file(self) -> Vec<u8> {
        let count = 1 + self.headers.len() / 64;
        let (short_count, long_count) = if count < SHN_LORESERVE { (count, 0) } else { (0, count) };
        let mut header = encode_entry(
            64,
            &[
                (16, &[4 | 190 << 16, 1]),
                (40, &[64 + self.data.len() as u32]),
                (56, &[64 << 16, short_count as u32]),
            ],
        );
        write_field(&mut header, 0, b"\x7fELF\x02\x01\x01\x33\x07");
        [header, self.data, encode_entry(64, &[(32, &[long_count as u32])]), self.headers].concat()
    }
}

/// Returns a dump in which `fault` is in the second entry of each table, after an entry with no fault. The tables
/// follow `register_section_count` sections of registers.
pub fn build_dump(
    fault: &Fault,
    sizes: EntrySizes,
    cubins: &[&[u8]],
    register_section_count: usize,
) -> Vec<u8> {
    let mut writer = ElfWriter::default();
    for _ in 0..register_section_count {
        writer.add_section(5, (0, 0), &[vec![0; 4]]);
    }
    let devices = writer.add_section(9, (0, 0), &[vec![0; 88], encode_entry(88, &[(24, &[1])])]);
    let encode_grid = |id, address, block_size: [u32; 3]| {
        encode_entry(
            sizes.grid,
            &[(0, &split_words(id)), (24, &split_words(address)), (72, &[9; 3]), (84, &block_size)],
        )
    };
    // Each device numbers its own grids.
    writer.add_section(12, (devices, 0), &[encode_grid(GRID_ID, 0, [1; 3])]);
    writer.add_section(11, (devices, 0), &[vec![0; sizes.sm]]);
    let grids = [encode_grid(1, 0, [1; 3]), encode_grid(GRID_ID, fault.kernel_address, [32, 4, 2])];
    writer.add_section(12, (devices, 1), &grids);

    let contexts = writer.add_section(10, (devices, 1), &[vec![0; 40]]);
    let modules = writer.add_section(16, (contexts, 0), &vec![vec![0; 8]; cubins.len()]);
    for (cubin, index) in cubins.iter().zip(0..) {
        writer.add_section(7, (modules, index), &[cubin.to_vec()]);
    }

    let sm = encode_entry(
        sizes.sm,
        &[
            (0, &[1, 0, fault.sm_exception, fault.sm_error_pc.is_some().into()]),
            (16, &split_words(fault.sm_error_pc.unwrap_or(0))),
        ],
    );
    let sms = writer.add_section(11, (devices, 1), &[vec![0; sizes.sm], sm]);
    writer.add_section(13, (sms, 0), &[]);
    let block = encode_entry(sizes.block, &[(0, &split_words(GRID_ID)), (8, &[5, 6, 7])]);
    let blocks = writer.add_section(13, (sms, 1), &[encode_entry(sizes.block, &[(0, &[1])]), block]);

    let warp = encode_entry(
        sizes.warp,
        &[
            (0, &split_words(fault.warp_error_pc.unwrap_or(0))),
            (
                8,
                &[
                    1,
                    0b1111,
                    fault.active_lanes,
                    fault.is_at_breakpoint.into(),
                    fault.warp_error_pc.is_some().into(),
                ],
            ),
        ],
    );
    let warps = writer.add_section(14, (blocks, 1), &[encode_entry(sizes.warp, &[(12, &[1, 1])]), warp]);
    writer.add_section(15, (warps, 0), &[vec![0; sizes.lane]]);
    let encode_lane = |(exception, index): (u32, u32)| {
        encode_entry(sizes.lane, &[(0, &split_words(fault.lane_pc)), (16, &[index, index, 2, 1, exception])])
    };
    let lanes = Vec::from_iter(fault.lane_exceptions.into_iter().zip(0..).map(encode_lane));
    let lanes = writer.add_section(15, (warps, 1), &lanes);

    let encode_frame =
        |(&address, level): (&u64, u32)| encode_entry(24, &[(8, &split_words(address)), (16, &[level])]);
    writer.add_section(
        8,
        (lanes, 2),
        &Vec::from_iter(fault.return_addresses.iter().zip(0..).map(encode_frame)),
    );
    writer.encode_file()
}
