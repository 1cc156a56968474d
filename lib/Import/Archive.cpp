// The records are those of PKWARE's APPNOTE.TXT. They are read here, since minizip 1.1, which
// Debian 12 has, ignores the 64-bit sizes and offsets of zip64. Python writes those from 2 GB on.

#include "quantc/Import/Archive.h"

#include "mlir/IR/Diagnostics.h"
#include "quantc/Interpreter/MappedFiles.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CRC.h"
#include "llvm/Support/DataExtractor.h"

#define ZLIB_CONST
#include <zlib.h>

using namespace mlir;
using namespace mlir::qc;

/// The most that deflate can expand.
static constexpr uint64_t kMaxExpansion = 1032;
static constexpr uint16_t kStored = 0, kDeflated = 8;

namespace {

/// Reads little-endian fields in turn. Past the end it gives zeros, and is no longer intact.
class Fields {
public:
  explicit Fields(StringRef bytes, uint64_t offset = 0)
      : data(bytes, /*IsLittleEndian=*/true, 8), cursor(offset) {}
  ~Fields() { llvm::consumeError(cursor.takeError()); }

  uint64_t take(unsigned width) { return data.getUnsigned(cursor, width); }
  StringRef takeBytes(uint64_t count) { return data.getBytes(cursor, count); }
  bool takeSignature(StringRef signature) { return takeBytes(signature.size()) == signature; }
  void skip(uint64_t count) { data.skip(cursor, count); }
  bool isIntact() { return static_cast<bool>(cursor); }

private:
  llvm::DataExtractor data;
  llvm::DataExtractor::Cursor cursor;
};

} // namespace

/// The central directory, which the records at the end of the file point to.
static std::optional<StringRef> findDirectory(StringRef zip) {
  constexpr size_t kEndBytes = 22, kLocatorBytes = 20;
  // Only a comment follows the end record.
  StringRef tail = zip.take_back(kEndBytes + UINT16_MAX);
  size_t found = tail.rfind("PK\5\6");
  if (found == StringRef::npos)
    return std::nullopt;
  size_t end = zip.size() - tail.size() + found;
  auto locate = [&](Fields &record, unsigned width) -> std::optional<StringRef> {
    uint64_t bytes = record.take(width), offset = record.take(width);
    StringRef directory = zip.substr(offset, bytes);
    return record.isIntact() && directory.size() == bytes ? std::optional(directory) : std::nullopt;
  };
  Fields locator(zip.take_front(end).take_back(kLocatorBytes));
  if (!locator.takeSignature("PK\6\7")) {
    Fields record(zip, end + 12);
    return locate(record, 4);
  }
  locator.skip(4);
  Fields record(zip, locator.take(8));
  if (!record.takeSignature("PK\6\6"))
    return std::nullopt;
  record.skip(36);
  return locate(record, 8);
}

/// The 64-bit values, among the extra fields of an entry.
static StringRef findZip64Values(StringRef extras) {
  constexpr uint16_t kZip64 = 1;
  for (Fields fields(extras); fields.isIntact();) {
    uint64_t kind = fields.take(2);
    StringRef content = fields.takeBytes(fields.take(2));
    if (kind == kZip64)
      return content;
  }
  return {};
}

std::optional<llvm::StringMap<Archive::Entry>> Archive::readDirectory(StringRef zip) {
  std::optional<StringRef> directory = findDirectory(zip);
  if (!directory)
    return std::nullopt;
  llvm::StringMap<Entry> all;
  Fields fields(*directory);
  while (fields.takeSignature("PK\1\2")) {
    Entry entry = {};
    fields.skip(6);
    entry.method = fields.take(2);
    fields.skip(4);
    entry.checksum = fields.take(4);
    entry.packedBytes = fields.take(4);
    entry.bytes = fields.take(4);
    uint64_t nameBytes = fields.take(2), extraBytes = fields.take(2), commentBytes = fields.take(2);
    fields.skip(8);
    entry.headerOffset = fields.take(4);
    StringRef name = fields.takeBytes(nameBytes);
    Fields wide(findZip64Values(fields.takeBytes(extraBytes)));
    for (uint64_t *value : {&entry.bytes, &entry.packedBytes, &entry.headerOffset})
      if (*value == UINT32_MAX)
        *value = wide.take(8);
    fields.skip(commentBytes);
    if (!fields.isIntact() || !wide.isIntact())
      return std::nullopt;
    all[name] = entry;
  }
  // Only the directory's end may stop the loop.
  return fields.isIntact() ? std::nullopt : std::optional(std::move(all));
}

std::shared_ptr<Archive> Archive::open(Location loc, StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file) {
    emitError(loc, file.getError().message());
    return nullptr;
  }
  StringRef zip = (*file)->getBuffer();
  std::optional<llvm::StringMap<Entry>> all = readDirectory(zip);
  if (!all) {
    emitError(loc, "the zip archive is truncated or damaged");
    return nullptr;
  }
  // Entries may overlap, so only their sum bounds the work.
  uint64_t total = 0;
  for (const auto &[name, entry] : *all) {
    total = llvm::SaturatingAdd(total, entry.bytes);
    if (total / kMaxExpansion > zip.size()) {
      emitError(loc) << "the archive's entry '" << name << "' is too large; all must be within "
                     << kMaxExpansion << " times the file's size";
      return nullptr;
    }
  }

  auto archive = std::make_shared<Archive>(loc, shareMappedFile(std::move(*file)));
  // Zipping a folder again may add levels above it, or take its own away.
  std::optional<StringRef> folder;
  for (StringRef name : all->keys()) {
    StringRef file = name.substr(name.rfind('/') + 1), parent = name.drop_back(file.size());
    if ((file == "data.pkl" || file == "archive_format") &&
        (!folder || parent.size() < folder->size()))
      folder = parent;
  }
  for (const auto &[name, entry] : *all)
    if (name.starts_with(folder.value_or("")))
      archive->entries[name.drop_front(folder.value_or("").size())] = entry;
  return archive;
}

/// The bytes that follow an entry's local header.
static StringRef findPacked(StringRef zip, uint64_t headerOffset, uint64_t bytes) {
  Fields header(zip, headerOffset);
  if (!header.takeSignature("PK\3\4"))
    return {};
  header.skip(22);
  uint64_t nameBytes = header.take(2), extraBytes = header.take(2);
  header.skip(nameBytes + extraBytes);
  return header.takeBytes(bytes);
}

/// Returns whether the stream fills `content` exactly.
static bool inflateInto(StringRef packed, std::string &content) {
  z_stream stream = {};
  stream.next_in = packed.bytes_begin();
  stream.next_out = reinterpret_cast<Bytef *>(content.data());
  // Negative window bits ask for a stream without zlib's header.
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {
    // zlib counts what is available in 32 bits.
    stream.avail_in = std::min<uint64_t>(packed.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(content.size() - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  return status == Z_STREAM_END && stream.total_out == content.size();
}

bool Archive::check(const Twine &name, Entry &entry, StringRef content) {
  // PyTorch can be told to leave the checksums at zero.
  bool isIntact = content.size() == entry.bytes &&
                  (entry.isChecked || !entry.checksum ||
                   entry.checksum == llvm::crc32(llvm::arrayRefFromStringRef(content)));
  releasePages(*file);
  if (!isIntact)
    emitError(loc) << "the archive's entry '" << name << "' is damaged";
  return entry.isChecked = isIntact;
}

std::optional<Archive::Bytes> Archive::map(const Twine &name, size_t alignment) {
  if (auto found = entries.find(name.str());
      found != entries.end() && found->second.method == kStored) {
    Entry &entry = found->second;
    StringRef content = findPacked(file->getBuffer(), entry.headerOffset, entry.packedBytes);
    if (llvm::isAddrAligned(llvm::Align(alignment), content.data()))
      return check(name, entry, content)
                 ? std::optional(Bytes{{file, content.begin()}, llvm::size(content)})
                 : std::nullopt;
  }
  std::shared_ptr<const std::string> copy = read(name);
  return copy ? std::optional(Bytes{{copy, copy->data()}, llvm::size(*copy)}) : std::nullopt;
}

std::shared_ptr<const std::string> Archive::read(const Twine &name) {
  auto found = entries.find(name.str());
  if (found == entries.end()) {
    emitError(loc) << "the archive lacks its entry '" << name << "'";
    return nullptr;
  }
  Entry &entry = found->second;
  if (std::shared_ptr<const std::string> known = entry.content.lock())
    return known;

  if (entry.method != kStored && entry.method != kDeflated) {
    emitError(loc) << "the archive's entry '" << name << "' is compressed by method "
                   << entry.method << "; zip it again with deflate";
    return nullptr;
  }
  StringRef packed = findPacked(file->getBuffer(), entry.headerOffset, entry.packedBytes);
  auto content = entry.method == kStored ? std::make_shared<std::string>(packed)
                                         : std::make_shared<std::string>(entry.bytes, '\0');
  // A stream that does not fill the entry fails the check of its size.
  if (entry.method == kDeflated && !inflateInto(packed, *content))
    content->assign(entry.bytes == 0, '\0');
  if (!check(name, entry, *content))
    return nullptr;
  entry.content = content;
  return content;
}
