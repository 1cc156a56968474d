#include "Syntax.h"

#include "mlir/IR/Diagnostics.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qc;
using namespace mlir::qc::torch_import;

using Kind = Syntax::Kind;

static constexpr int kMaxNesting = 200;

static bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_' || !llvm::isASCII(c); }

static Syntax makeCall(StringRef function, std::vector<Syntax> arguments) {
  arguments.insert(arguments.begin(), Syntax{Kind::Name, ("torch." + function).str()});
  return {Kind::Call, {}, std::move(arguments)};
}

namespace {

class Parser {
public:
  explicit Parser(StringRef text) : rest(text) {}

  FailureOr<Syntax> finish(Location loc, Syntax result) {
    if (!rest.trim().empty())
      refuse();
    if (!unexpected)
      return result;
    if (isTooDeep)
      return emitError(loc) << "the code nests deeper than " << kMaxNesting;
    return emitError(loc) << "cannot parse the code at '" << *unexpected << "'";
  }

  Syntax parseExpression(size_t level = 0) {
    static const std::vector<std::vector<std::pair<StringRef, StringRef>>> levels = {
        {{"or ", "__or__"}},
        {{"and ", "__and__"}},
        {{"==", "eq"}, {"!=", "ne"}, {"<=", "le"}, {">=", "ge"}, {"<", "lt"}, {">", "gt"}},
        {{"|", "__or__"}},
        {{"^", "__xor__"}},
        {{"&", "__and__"}},
        {{"+", "add"}, {"-", "sub"}},
        {{"*", "mul"}, {"//", "floordiv"}, {"/", "div"}, {"%", "remainder"}}};
    if (level == levels.size())
      return parseUnary();
    Syntax result = parseExpression(level + 1);
    llvm::SaveAndRestore nesting(depth);
    for (;;) {
      auto next = llvm::find_if(levels[level], [&](const auto &op) { return take(op.first); });
      if (next == levels[level].end() || !deepen())
        return result;
      result = makeCall(next->second, {std::move(result), parseExpression(level + 1)});
    }
  }

  Syntax parseFunction() {
    size_t indent = getIndent();
    expect("def ");
    Syntax function = {Kind::Function, parseName(), {{Kind::List}}};
    expect("(");
    parseItems(")", [&] {
      Syntax parameter = {Kind::Keyword, parseName()};
      if (take(":"))
        parseExpression();
      if (take("="))
        parameter.children.push_back(parseExpression());
      function.children[0].children.push_back(std::move(parameter));
    });
    if (take("->"))
      parseExpression();
    function.children.push_back(parseBlock(indent));
    return function;
  }

private:
  void refuse() {
    if (!unexpected)
      unexpected = rest.split('\n').first.take_front(40).str();
    rest = "";
  }
  bool deepen() {
    if (++depth > kMaxNesting && !unexpected) {
      isTooDeep = true;
      refuse();
    }
    return !unexpected;
  }
  void skipSpace() { rest = rest.ltrim(brackets ? " \r\n" : " \r"); }
  bool take(StringRef token) {
    skipSpace();
    return rest.consume_front(token);
  }
  void expect(StringRef token) {
    if (!take(token))
      refuse();
  }
  size_t getIndent() const { return rest.empty() ? 0 : rest.size() - rest.ltrim(' ').size(); }
  bool isAtLineEnd() {
    skipSpace();
    return rest.empty() || rest.front() == '\n';
  }
  void endLine() {
    if (!isAtLineEnd())
      refuse();
    rest = rest.ltrim('\n');
  }

  std::string parseName() {
    skipSpace();
    StringRef name = rest.take_while(isNameCharacter);
    rest = rest.drop_front(name.size());
    if (name.empty())
      refuse();
    return name.str();
  }

  /// Returns whether there was a comma.
  bool parseItems(StringRef closer, function_ref<void()> parseItem) {
    llvm::SaveAndRestore inside(brackets, brackets + 1);
    bool hasComma = false;
    while (!unexpected && !take(closer)) {
      parseItem();
      if (!take(",")) {
        expect(closer);
        break;
      }
      hasComma = true;
    }
    return hasComma;
  }

  Syntax parseSequence(StringRef closer, bool isAlwaysList) {
    Syntax list = {Kind::List};
    bool hasComma = parseItems(closer, [&] { list.children.push_back(parseExpression()); });
    return isAlwaysList || hasComma || list.children.size() != 1 ? list : list.children.front();
  }

  Syntax parseString(StringRef quote) {
    Syntax text = {Kind::String};
    while (!rest.empty() && !rest.starts_with(quote)) {
      rest.consume_front("\\");
      text.text += rest.take_front();
      rest = rest.substr(1);
    }
    expect(quote);
    return text;
  }

  Syntax parseNumber() {
    size_t length = 1;
    while (length < rest.size() &&
           (llvm::isAlnum(rest[length]) || rest[length] == '.' ||
            (rest[length - 1] == 'e' && StringRef("+-").contains(rest[length]))))
      ++length;
    return {Kind::Number, std::exchange(rest, rest.substr(length)).take_front(length).str()};
  }

  Syntax parseAtom() {
    if (take("("))
      return parseSequence(")", /*isAlwaysList=*/false);
    if (take("["))
      return parseSequence("]", /*isAlwaysList=*/true);
    for (StringRef quote : {"\"", "'"})
      if (take(quote))
        return parseString(quote);
    if (!take("{"))
      return {Kind::Name, parseName()};
    Syntax dictionary = {Kind::Dict};
    parseItems("}", [&] {
      dictionary.children.push_back(parseExpression());
      expect(":");
      dictionary.children.push_back(parseExpression());
    });
    return dictionary;
  }

  Syntax parseArgument() {
    Syntax argument = parseExpression();
    if (argument.kind == Kind::Name && take("="))
      return {Kind::Keyword, argument.text, {parseExpression()}};
    return argument;
  }

  Syntax parseUnary() {
    llvm::SaveAndRestore nesting(depth);
    if (!deepen())
      return {Kind::Name};
    if (take("not "))
      return makeCall("__not__", {parseExpression(2)});
    StringRef digits = rest.starts_with("-") ? rest.substr(1) : rest;
    bool isNumber = !digits.empty() && llvm::isDigit(digits.front());
    if (!isNumber && take("-"))
      return makeCall("neg", {parseUnary()});
    for (Syntax result = isNumber ? parseNumber() : parseAtom(); deepen();) {
      if (take(".")) {
        result = {Kind::Attribute, parseName(), {std::move(result)}};
      } else if (take("[")) {
        result = makeCall("__getitem__", {std::move(result), parseSequence("]", false)});
      } else if (take("(")) {
        result = {Kind::Call, {}, {std::move(result)}};
        parseItems(")", [&] { result.children.push_back(parseArgument()); });
      } else {
        return take("**") ? makeCall("pow", {std::move(result), parseUnary()}) : result;
      }
    }
    return {Kind::Name};
  }

  /// Items with commas between, and no brackets around.
  Syntax parseBareList() {
    Syntax first = parseExpression();
    if (!take(","))
      return first;
    Syntax list = {Kind::List, {}, {std::move(first)}};
    while (!isAtLineEnd() && !rest.starts_with("=")) {
      list.children.push_back(parseExpression());
      take(",");
    }
    return list;
  }

  Syntax parseBlock(size_t outerIndent) {
    llvm::SaveAndRestore nesting(depth);
    expect(":");
    endLine();
    Syntax block = {Kind::Block};
    for (deepen(); getIndent() > outerIndent;)
      block.children.push_back(parseStatement(getIndent()));
    return block;
  }

  Syntax parseStatement(size_t indent) {
    if (take("if ")) {
      Syntax branch = {Kind::If, {}, {parseExpression(), parseBlock(indent), {Kind::Block}}};
      if (getIndent() == indent && rest.ltrim(' ').starts_with("else:") && take("else"))
        branch.children[2] = parseBlock(indent);
      return branch;
    }
    if (take("while "))
      return {Kind::While, {}, {parseExpression(), parseBlock(indent)}};
    if (take("for ")) {
      std::string variable = parseName();
      expect("in ");
      return {Kind::For, variable, {parseExpression(), parseBlock(indent)}};
    }
    Syntax statement =
        take("return ") ? Syntax{Kind::Return, {}, {parseBareList()}} : parseBareList();
    if (take(":"))
      parseExpression();
    if (take("="))
      statement = {Kind::Assign, {}, {std::move(statement), parseBareList()}};
    endLine();
    return statement.kind == Kind::Name && statement.text == "pass" ? Syntax{Kind::Block}
                                                                    : statement;
  }

  StringRef rest;
  int brackets = 0, depth = 0;
  std::optional<std::string> unexpected;
  bool isTooDeep = false;
};

} // namespace

FailureOr<Syntax> torch_import::parseExpression(Location loc, StringRef text) {
  Parser parser(text);
  return parser.finish(loc, parser.parseExpression());
}

FailureOr<Syntax> torch_import::parseFunction(Location loc, StringRef text) {
  Parser parser(text);
  return parser.finish(loc, parser.parseFunction());
}

std::map<std::string, StringRef> torch_import::indexDefinitions(StringRef code) {
  std::map<std::string, StringRef> definitions;
  std::string owner;
  StringRef *open = nullptr;
  size_t openIndent = 0;
  for (StringRef line : llvm::split(code, '\n')) {
    StringRef words = line.ltrim(' ');
    size_t indent = line.size() - words.size();
    if (open && indent > openIndent) {
      *open = code.slice(open->begin() - code.begin(), line.end() - code.begin());
      continue;
    }
    open = nullptr;
    if (indent == 0)
      owner = words.consume_front("class ") ? words.take_while(isNameCharacter).str() + "." : "";
    if (words.consume_front("def ")) {
      open = &(definitions[owner + words.take_while(isNameCharacter).str()] = line);
      openIndent = indent;
    } else if (words.contains(" : Final[")) {
      definitions[owner + words.take_while(isNameCharacter).str()] = words.split("] = ").second;
    }
  }
  return definitions;
}
