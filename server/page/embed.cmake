# Writes OUTPUT, a C++ file that defines FUNCTION, which HEADER declares, as the contents of FILES.
set(entries "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(SIZE "${path}" size)
  file(READ "${path}" bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND entries "    {\"${name}\", {\"${bytes}\", ${size}}},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"${HEADER}\"

std::span<const boxserve::page::File> ${FUNCTION}() {
  static constexpr boxserve::page::File kFiles[] = {
${entries}  };
  return kFiles;
}
")
