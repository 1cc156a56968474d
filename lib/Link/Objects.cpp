#include "quantc/Link/Objects.h"

#include "lld/Common/Driver.h"
#include "quantc/Support/Diagnostics.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Object/ObjectFile.h"

LLD_HAS_DRIVER(elf)

// Defined in Embedded.S.
extern "C" const char quantcRuntimeX86[], quantcRuntimeAArch64[], quantcRuntimeHeader[];
extern "C" const uint64_t quantcRuntimeX86Size, quantcRuntimeAArch64Size, quantcRuntimeHeaderSize;

using namespace mlir;
using namespace mlir::qc;

static StringRef getRuntimeObject(Architecture architecture) {
  if (architecture == Architecture::X86_64)
    return {quantcRuntimeX86, quantcRuntimeX86Size};
  return {quantcRuntimeAArch64, quantcRuntimeAArch64Size};
}

StringRef qc::getRuntimeHeader() { return {quantcRuntimeHeader, quantcRuntimeHeaderSize}; }

StringRef qc::getRuntimeSymbol(Architecture architecture) {
  using namespace llvm::object;
  std::unique_ptr<ObjectFile> runtime =
      cantFail(ObjectFile::createObjectFile({getRuntimeObject(architecture), "runtime.o"}));
  symbol_iterator exported = llvm::find_if(runtime->symbols(), [](const SymbolRef &symbol) {
    return (cantFail(symbol.getFlags()) & (SymbolRef::SF_Global | SymbolRef::SF_Undefined)) ==
           SymbolRef::SF_Global;
  });
  assert(exported != runtime->symbol_end() && "the runtime exports its table");
  return cantFail(exported->getName());
}

LogicalResult Objects::generate(ModuleOp module, ObjectOptions options, TimingScope &timing) {
  architecture = options.architecture;
  entry = options.entry;
  options.runtimeSymbol = getRuntimeSymbol(architecture);
  SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  LogicalResult generated = failure();
  llvm::Error error = weights.create([&](raw_ostream &os) {
    generated = translateToObject(module, options, timing, stream, os);
    return llvm::Error::success();
  });
  if (!error)
    error = code.create(object);
  if (!error)
    error = runtime.create(getRuntimeObject(architecture));
  if (error)
    return emitSystemError(module.getContext())
           << "cannot write " << llvm::toString(std::move(error));
  return generated;
}

static llvm::Error linkSharedObject(ArrayRef<const char *> arguments, TemporaryFile &library) {
  if (llvm::Error error = library.create(""))
    return error;
  SmallVector<const char *> command = {
      "ld.lld", "-shared", "--threads=1", "--no-mmap-output-file", "-o", library.getPath()};
  llvm::append_range(command, arguments);
  std::string messages;
  llvm::raw_string_ostream log(messages);
  if (lld::lldMain(command, log, log, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    return llvm::createStringError("cannot link: " + StringRef(messages).trim());
  return llvm::Error::success();
}

namespace {

/// The section of weights in an object or a library that was just written.
struct WeightsSection {
  static llvm::Expected<WeightsSection> open(StringRef path) {
    auto file = llvm::object::ObjectFile::createObjectFile(path);
    if (!file)
      return file.takeError();
    auto isWeights = [](const llvm::object::SectionRef &section) {
      return cantFail(section.getName()) == kWeightsSection;
    };
    const llvm::object::ObjectFile &object = *file->getBinary();
    StringRef bytes = cantFail(llvm::find_if(object.sections(), isWeights)->getContents());
    return WeightsSection{bytes, bytes.data() - object.getData().data(), std::move(*file)};
  }

  StringRef bytes;
  int64_t offset;
  llvm::object::OwningBinary<llvm::object::ObjectFile> file;
};

} // namespace

/// LLD would hold the weights twice, as input and as output. So it gets a placeholder of their
/// size, and they are written into the finished library.
llvm::Error Objects::link(TemporaryFile &library) {
  llvm::Expected<WeightsSection> source = WeightsSection::open(weights.getPath());
  if (!source)
    return source.takeError();
  std::string placeholder;
  llvm::raw_string_ostream stream(placeholder);
  writeWeightsPlaceholder(entry, architecture, source->bytes.size(), stream);
  TemporaryFile noWeights;
  if (llvm::Error error = noWeights.create(placeholder))
    return error;

  // Before glibc 2.34 threads are in libpthread, so the library must list it as a dependency.
  // That does no harm with later ones, which keep an empty libpthread, or with musl. LLD lists only
  // libraries that it is given, so it gets a stub that exports nothing.
  TemporaryFile libpthread;
  if (llvm::Error error =
          linkSharedObject({"-soname", "libpthread.so.0", runtime.getPath()}, libpthread))
    return error;
  if (llvm::Error error =
          linkSharedObject({"-z", "now", "-z", "noexecstack", code.getPath(), noWeights.getPath(),
                            runtime.getPath(), libpthread.getPath()},
                           library))
    return error;
  llvm::Expected<WeightsSection> destination = WeightsSection::open(library.getPath());
  return destination ? library.overwrite(destination->offset, source->bytes)
                     : destination.takeError();
}

llvm::Error Objects::writeSharedObject(raw_ostream &os) {
  TemporaryFile library;
  if (llvm::Error error = link(library))
    return error;
  auto content = llvm::MemoryBuffer::getFile(library.getPath());
  if (!content)
    return llvm::errorCodeToError(content.getError());
  os << (*content)->getBuffer();
  return llvm::Error::success();
}

llvm::Error Objects::writeArchive(raw_ostream &os) {
  std::vector<llvm::NewArchiveMember> members;
  for (auto [file, name] : {std::pair(&code, "model.o"), std::pair(&weights, "weights.o"),
                            std::pair(&runtime, "runtime.o")}) {
    auto member = llvm::NewArchiveMember::getFile(file->getPath(), /*Deterministic=*/true);
    if (!member)
      return member.takeError();
    members.emplace_back(std::move(*member)).MemberName = name;
  }
  return llvm::writeArchiveToStream(os, members, llvm::SymtabWritingMode::NormalSymtab,
                                    llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                    /*Thin=*/false);
}
