#include "Weights.h"

#include "quantc/CodeGen/Object/Object.h"
#include "quantc/Interpreter/MappedFiles.h"
#include "quantc/abi.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/StringTableBuilder.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::codegen;
using namespace llvm::ELF;

/// Processors fetch cache lines in aligned pairs, so weights stream faster if they start at one.
static constexpr uint64_t kWeightAlignment = uint64_t{2} * QC_ALIGNMENT;

uint64_t Weights::add(const Tensor &data) {
  ArrayRef<char> content = data.getBytes();
  auto [entry, isNew] =
      pieceByHash.try_emplace(llvm::xxh3_64bits(StringRef(content.data(), content.size())));
  if (isNew || pieces[entry->second].data.getBytes() != content) {
    entry->second = pieces.size();
    pieces.push_back(
        {llvm::alignTo(bytes, content.size() < QC_ALIGNMENT ? 8 : kWeightAlignment), data});
    bytes = pieces.back().offset + content.size();
  }
  releaseMappedPages();
  return pieces[entry->second].offset;
}

namespace {

/// The headers and symbols of the ELF object. Its string table and the weights follow them.
struct ObjectStart {
  enum Section : uint8_t { Null, Data, DataEnd, Symbols, Names, StackNote, Count };

  Elf64_Ehdr header;
  std::array<Elf64_Shdr, Count> sections;
  std::array<Elf64_Sym, 2> symbols;
};

} // namespace

/// Writes all that comes before the weights. A section of the type SHT_NOBITS has none in the file.
static void writeStart(StringRef symbol, Architecture architecture, uint64_t bytes,
                       uint32_t sectionType, raw_ostream &os) {
  constexpr std::array<StringLiteral, ObjectStart::Count> kSectionNames = {
      "", kWeightsSection, kWeightsSection, ".symtab", ".strtab", ".note.GNU-stack"};
  bool isX86 = architecture == Architecture::X86_64;
  llvm::StringTableBuilder names(llvm::StringTableBuilder::ELF);
  ObjectStart start = {};
  for (auto [section, name] : llvm::drop_begin(llvm::zip(start.sections, kSectionNames)))
    section.sh_name = names.add(name);
  Elf64_Sym &defined = start.symbols.back();
  defined.st_name = names.add(symbol);
  names.finalizeInOrder();

  defined.setBindingAndType(STB_GLOBAL, STT_OBJECT);
  defined.st_other = STV_HIDDEN;
  defined.st_shndx = ObjectStart::Data;
  defined.st_size = bytes;
  uint64_t dataStart = llvm::alignTo(sizeof start + names.getSize(), kWeightAlignment);
  auto place = [&](ObjectStart::Section index, uint32_t type, uint64_t offset,
                   uint64_t size) -> Elf64_Shdr & {
    Elf64_Shdr &section = start.sections[index];
    std::tie(section.sh_type, section.sh_offset, section.sh_size) = std::tuple(type, offset, size);
    return section;
  };
  Elf64_Shdr &data = place(ObjectStart::Data, sectionType, dataStart, defined.st_size);
  data.sh_flags = SHF_ALLOC | (isX86 ? SHF_X86_64_LARGE : 0);
  data.sh_addralign = kWeightAlignment;
  // This empty input section makes the linker reserve file space for the whole output section, even
  // if the weights are SHT_NOBITS.
  place(ObjectStart::DataEnd, SHT_PROGBITS, sizeof start, 0).sh_flags = data.sh_flags;
  Elf64_Shdr &symbols =
      place(ObjectStart::Symbols, SHT_SYMTAB, offsetof(ObjectStart, symbols), sizeof start.symbols);
  symbols.sh_link = ObjectStart::Names;
  symbols.sh_info = 1; // The first that is not local.
  symbols.sh_entsize = sizeof(Elf64_Sym);
  place(ObjectStart::Names, SHT_STRTAB, sizeof start, names.getSize());
  place(ObjectStart::StackNote, SHT_PROGBITS, sizeof start, 0);

  Elf64_Ehdr &header = start.header;
  llvm::copy(StringRef(ElfMagic), header.e_ident);
  header.e_ident[EI_CLASS] = ELFCLASS64;
  header.e_ident[EI_DATA] = ELFDATA2LSB;
  header.e_version = header.e_ident[EI_VERSION] = EV_CURRENT;
  header.e_type = ET_REL;
  header.e_machine = isX86 ? EM_X86_64 : EM_AARCH64;
  header.e_ehsize = sizeof header;
  header.e_shoff = offsetof(ObjectStart, sections);
  header.e_shentsize = sizeof(Elf64_Shdr);
  header.e_shnum = ObjectStart::Count;
  header.e_shstrndx = ObjectStart::Names;

  os.write(reinterpret_cast<const char *>(&start), sizeof start);
  names.write(os);
  os.write_zeros(dataStart - sizeof start - names.getSize());
}

void qc::writeWeightsPlaceholder(StringRef entry, Architecture architecture, uint64_t bytes,
                                 raw_ostream &os) {
  writeStart(getWeightsSymbol(entry), architecture, bytes, SHT_NOBITS, os);
}

void Weights::writeObject(StringRef symbol, Architecture architecture, raw_ostream &os) const {
  writeStart(symbol, architecture, bytes + QC_OVERREAD, SHT_PROGBITS, os);
  uint64_t origin = os.tell();
  auto skipTo = [&](uint64_t offset) { os.write_zeros(origin + offset - os.tell()); };
  for (const Piece &piece : pieces) {
    skipTo(piece.offset);
    os.write(piece.data.getBytes().data(), piece.data.getBytes().size());
    releaseMappedPages();
  }
  skipTo(bytes + QC_OVERREAD);
}
