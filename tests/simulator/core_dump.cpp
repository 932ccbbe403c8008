#include "core_dump.h"

#include <elf.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace simulator {
namespace {

enum SectionType : uint32_t {
    DEVICE_TABLE = SHT_LOUSER + 9,
    CONTEXT_TABLE,
    SM_TABLE,
    GRID_TABLE,
    BLOCK_TABLE,
    WARP_TABLE,
    LANE_TABLE,
};

constexpr int TRAP_STATUS = 719;
constexpr uint32_t WARP_SIZE = 32;
constexpr uint64_t CONTEXT_ID = 1;
constexpr uint32_t GRID_STATUS_ACTIVE = 2;

// Returns the CUDBGException_t of `status`. A trap has none.
uint32_t get_exception(int status) {
    const std::map<int, uint32_t> exceptions{{700, 14}, {710, 12}, {714, 9}, {715, 4},
                                             {716, 6},  {717, 7},  {718, 8}, {TRAP_STATUS, 0}};
    return exceptions.count(status) ? exceptions.at(status) : UINT32_MAX;
}

template <typename T> std::string encode_value(const T &value) {
    return std::string(reinterpret_cast<const char *>(&value), sizeof value);
}

// A table entry. Its size and its fields' offsets are those of driver r580.
struct Entry {
    std::string bytes;

    explicit Entry(size_t size) : bytes(size, '\0') {}

    template <typename T> Entry &set_field(size_t offset, T value) {
        bytes.replace(offset, sizeof value, encode_value(value));
        return *this;
    }
};

class ElfWriter {
  public:
    uint32_t add_string(const std::string &string) {
        uint32_t offset = strings.size();
        strings += string + '\0';
        return offset;
    }

    // Adds a table of one entry under the first entry of the section `parent`, and returns its index.
    uint32_t add_table(const std::string &name, SectionType type, uint32_t parent, const Entry &entry) {
        uint32_t index = add_section(add_string(name), type, entry.bytes);
        sections[index].sh_link = parent;
        sections[index].sh_entsize = entry.bytes.size();
        return index;
    }

    std::string encode_file() {
        uint32_t strings_name = add_string(".strtab");
        uint32_t section_names_name = add_string(".shstrtab");
        strings.resize((strings.size() + 7) / 8 * 8);
        add_section(strings_name, SHT_STRTAB, strings);

        Elf64_Ehdr header{};
        // ELF64, little-endian, version 1, and CUDA's ABI and its version.
        std::memcpy(header.e_ident, ELFMAG "\x02\x01\x01\x33\x07", 9);
        header.e_type = ET_CORE;
        header.e_machine = EM_CUDA;
        header.e_version = EV_CURRENT;
        header.e_ehsize = sizeof header;
        header.e_shstrndx = add_section(section_names_name, SHT_STRTAB, strings);
        header.e_shoff = sizeof header + data.size();
        header.e_shentsize = sizeof(Elf64_Shdr);
        header.e_shnum = sections.size();

        std::string file = encode_value(header) + data;
        for (const Elf64_Shdr &section : sections) file += encode_value(section);
        return file;
    }

  private:
    std::string strings{'\0'};
    std::string data;
    std::vector<Elf64_Shdr> sections{Elf64_Shdr{}};

    uint32_t add_section(uint32_t name, uint32_t type, const std::string &bytes) {
        Elf64_Shdr section{};
        section.sh_name = name;
        section.sh_type = type;
        section.sh_offset = sizeof(Elf64_Ehdr) + data.size();
        section.sh_size = bytes.size();
        sections.push_back(section);
        data += bytes;
        return sections.size() - 1;
    }
};

// Returns CUDA_COREDUMP_FILE, or its default, with the specifiers expanded.
std::string get_dump_path() {
    char host_name[256] = {};
    gethostname(host_name, sizeof host_name - 1);
    const std::map<char, std::string> specifiers{
        {'h', host_name}, {'p', std::to_string(getpid())}, {'t', std::to_string(std::time(nullptr))}};

    const char *pattern = std::getenv("CUDA_COREDUMP_FILE");
    std::string path;
    for (const char *next = pattern ? pattern : "core_%t_%h_%p.nvcudmp"; *next; next++) {
        if (*next == '%' && specifiers.count(next[1]))
            path += specifiers.at(*++next);
        else
            path += *next;
    }
    return path;
}

} // namespace

void write_core_dump(int status, uint64_t grid_id, dim3 block_size, dim3 block_index, dim3 thread_index) {
    const char *is_enabled = std::getenv("CUDA_ENABLE_COREDUMP_ON_EXCEPTION");
    if (!is_enabled || std::strcmp(is_enabled, "1") != 0) return;

    uint32_t exception = get_exception(status);
    uint32_t linear_index = (thread_index.z * block_size.y + thread_index.y) * block_size.x + thread_index.x;
    uint32_t lane_index = linear_index % WARP_SIZE;
    dim3 grid_size(block_index.x + 1, block_index.y + 1, block_index.z + 1);
    ElfWriter writer;

    Entry device(88);
    device.set_field(0, writer.add_string("Simulated GPU")).set_field(8, writer.add_string("GH100"));
    device.set_field(16, writer.add_string("sm_90"));
    // One SM of 64 warps, with 255 registers and 8 predicates a lane; version 9.0; 16 bytes an instruction.
    device.set_field(36, 1).set_field(40, 64).set_field(44, WARP_SIZE).set_field(48, 255).set_field(52, 8);
    device.set_field(56, 9).set_field(64, 16);
    uint32_t devices = writer.add_table(".cudbg.devtbl", DEVICE_TABLE, 0, device);
    writer.add_table(".cudbg.ctxtbl.dev0", CONTEXT_TABLE, devices, Entry(40).set_field(0, CONTEXT_ID));

    Entry grid(136);
    grid.set_field(0, grid_id).set_field(8, CONTEXT_ID).set_field(64, GRID_STATUS_ACTIVE);
    grid.set_field(72, grid_size).set_field(84, block_size);
    writer.add_table(".cudbg.gridtbl.dev0", GRID_TABLE, devices, grid);

    uint32_t sms = writer.add_table(".cudbg.smtbl.dev0", SM_TABLE, devices, Entry(48).set_field(8, exception));
    Entry block(56);
    block.set_field(0, grid_id).set_field(8, block_index);
    uint32_t blocks = writer.add_table(".cudbg.ctatbl.dev0.sm0", BLOCK_TABLE, sms, block);

    // The warp's id, its valid and active lanes, and whether it is at a breakpoint.
    Entry warp(64);
    warp.set_field(8, linear_index / WARP_SIZE).set_field(12, 1u << lane_index).set_field(16, 1u << lane_index);
    warp.set_field(20, uint32_t{status == TRAP_STATUS});
    uint32_t warps = writer.add_table(".cudbg.wptbl.dev0.sm0.cta0", WARP_TABLE, blocks, warp);

    Entry lane(56);
    lane.set_field(16, lane_index).set_field(20, thread_index).set_field(32, exception);
    writer.add_table(".cudbg.lntbl.dev0.sm0.cta0.wp0", LANE_TABLE, warps, lane);

    std::string path = get_dump_path();
    std::ofstream file(path, std::ios::binary);
    if (!(file << writer.encode_file() << std::flush)) std::perror(path.c_str());
}

} // namespace simulator
