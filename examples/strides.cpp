// An LLVM pass plugin that prints, for each load in a loop, its SASS address, its base and how its address moves.
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"
#include "llvm/Support/Format.h"

using namespace llvm;

struct Strides : PassInfoMixin<Strides> {
  PreservedAnalyses run(Function &function, FunctionAnalysisManager &analyses) {
    auto &loops = analyses.getResult<LoopAnalysis>(function);
    auto &evolution = analyses.getResult<ScalarEvolutionAnalysis>(function);
    for (Instruction &instruction : instructions(function)) {
      auto *load = dyn_cast<LoadInst>(&instruction);
      if (!load || !load->getDebugLoc() || !loops.getLoopFor(load->getParent())) continue;
      errs() << function.getName() << " " << format_hex(load->getDebugLoc().getLine(), 6) << ": ";
      getUnderlyingObject(load->getPointerOperand())->printAsOperand(errs(), false);
      errs() << ", " << *evolution.getSCEV(load->getPointerOperand()) << "\n";
    }
    return PreservedAnalyses::all();
  }
};

extern "C" PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "strides", "1", [](PassBuilder &builder) {
            builder.registerPipelineParsingCallback([](StringRef name, FunctionPassManager &passes, auto) {
              if (name == "strides") passes.addPass(Strides());
              return name == "strides";
            });
          }};
}
