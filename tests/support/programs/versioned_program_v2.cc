#define PROGRAM_VERSION 2
#include "tests/support/programs/versioned_program.h"

int main(int argc, char** argv) { return versioned::Main(argc, argv); }
