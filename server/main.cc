#include "server/daemon.h"

int main(int argc, char** argv) { return gemm::RunDaemon(argc, argv, gemm::OpenBackend); }
