#include "collectives/tuner/tuner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "collectives/tuner/plugins/rules.h"

namespace muster::collectives {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr Choice kOwn{Algorithm::kMesh, Protocol::kEager, 3};
constexpr int kMaxChannels = 4;

class TunerTest : public testing::Test {
 protected:
  TunerTest() {
    unsetenv("TEST_TUNER");
    options_.log = [this](LogLevel level, const std::string& line) {
      (level == LogLevel::kWarn ? warnings_ : log_).push_back(line);
    };
  }

  bool Load(const std::string& name) {
    options_.tuner_plugin = name;
    tuner_ = Tuner::Load(options_).value();
    return tuner_ != nullptr;
  }

  // Ring is the cheaper, and only it can broadcast.
  Choice Choose(const char* orders, Kind kind = Kind::kAllReduce, uint64_t count = 100) {
    setenv("TEST_TUNER", orders, 1);
    const auto cost = [kind](Algorithm algorithm, Protocol protocol) -> std::optional<double> {
      if (algorithm == Algorithm::kRing) return protocol == Protocol::kEager ? 10 : 20;
      return kind == Kind::kBroadcast ? std::nullopt : std::optional(30);
    };
    return tuner_->Choose({.kind = kind, .type = DataType::kFloat32, .count = count}, kOwn,
                          kMaxChannels, cost);
  }

  std::vector<std::string> log_;
  std::vector<std::string> warnings_;
  EngineOptions options_{
      .communicator = 77, .host_of = {0, 1, 0, 1, 1}, .log_level = LogLevel::kInfo};
  std::unique_ptr<Tuner> tuner_;
};

class VersionTest : public TunerTest, public testing::WithParamInterface<int> {
 protected:
  void SetUp() override { ASSERT_TRUE(Load("v" + std::to_string(GetParam()))) << warnings_[0]; }
};
INSTANTIATE_TEST_SUITE_P(Abi, VersionTest, testing::Range(2, 7));

TEST_P(VersionTest, GetsNcclsArguments) {
  EXPECT_THAT(log_, Contains(HasSubstr("foreign (v" + std::to_string(GetParam()) + ")")));
  EXPECT_THAT(log_, Contains("tuner: init 5 ranks 2 nodes"));
  if (GetParam() >= 5) {
    EXPECT_THAT(log_, Contains("tuner: id 77 domains 2 2 3"));
  }
  Choose("", Kind::kAllReduce);
  Choose("", Kind::kAllGather);
  EXPECT_THAT(log_, Contains("tuner: type 4 bytes 400 ops 1 ranks 5"));
  EXPECT_THAT(log_, Contains("tuner: type 2 bytes 2000 ops 1 ranks 5"));
  if (GetParam() >= 3) {
    EXPECT_THAT(log_, Contains("tuner: offered ---x-x------------x-x"));
  }
  tuner_.reset();
  EXPECT_EQ(log_.back(), "tuner: destroy 5");
  EXPECT_THAT(warnings_, IsEmpty());
}

TEST_P(VersionTest, ChoosesEachCellOnOffer) {
  EXPECT_EQ(Choose("1 0 0"), (Choice{Algorithm::kRing, Protocol::kEager, 3}));
  EXPECT_EQ(Choose("1 2 0"), (Choice{Algorithm::kRing, Protocol::kPipelined, 3}));
  EXPECT_EQ(Choose("6 0 0"), (Choice{Algorithm::kRdh, Protocol::kEager, 3}));
  EXPECT_EQ(Choose("6 2 0 2"), (Choice{Algorithm::kRdh, Protocol::kPipelined, 2}));
  EXPECT_THAT(log_.back(), HasSubstr("rdh, pipelined, channels 2"));
}

TEST_P(VersionTest, OurChoiceStandsUnlessACellOnOfferChanges) {
  EXPECT_EQ(Choose(""), kOwn);
  EXPECT_EQ(Choose("0 2 0"), kOwn);
  EXPECT_EQ(Choose("1 1 0"), kOwn);
  EXPECT_EQ(Choose("6 2 0", Kind::kBroadcast), kOwn);
  EXPECT_EQ(Choose("1 2 0", Kind::kAllToAll), kOwn);
}

TEST_P(VersionTest, ChannelsAreClamped) {
  EXPECT_EQ(Choose("-1 -1 0 1"), (Choice{kOwn.algorithm, kOwn.protocol, 1}));
  EXPECT_EQ(Choose("-1 -1 0 1000").channels, kMaxChannels);
  EXPECT_EQ(Choose("-1 -1 0 -5"), kOwn);
}

TEST_P(VersionTest, AnErrorFallsBackAndWarnsOnce) {
  EXPECT_EQ(Choose("1 2 0 1 3"), kOwn);
  EXPECT_EQ(Choose("1 2 0 1 3"), kOwn);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("returned error 3")));
}

TEST_P(VersionTest, EachCommunicatorHasItsOwnContext) {
  EngineOptions other = options_;
  other.host_of = {0, 0};
  const std::unique_ptr<Tuner> second = Tuner::Load(other).value();
  Choose("");
  EXPECT_THAT(log_, Contains(HasSubstr("ops 1 ranks 5")));
}

TEST_F(TunerTest, NegativeAndNanCostsNeverWin) {
  ASSERT_TRUE(Load("v4"));
  EXPECT_EQ(Choose("1 0 -7").protocol, Protocol::kPipelined);
  EXPECT_EQ(Choose("1 0 nan").protocol, Protocol::kPipelined);
}

TEST_F(TunerTest, ResolvesNamesAsNcclDoes) {
  EXPECT_TRUE(Load("libnccl-tuner-v3.so"));
  EXPECT_TRUE(Load("tests/unit/tuner/libnccl-tuner-v3.so"));
  EXPECT_FALSE(Load(""));
  EXPECT_FALSE(Load("NoNe"));
  EXPECT_THAT(warnings_, IsEmpty());
  options_.tuner_plugin = "absent";
  EXPECT_THAT(Tuner::Load(options_).status().ToString(),
              HasSubstr("INVALID_ARGUMENT: MUSTER_TUNER_PLUGIN"));
  options_.tuner_plugin_borrowed = true;
  EXPECT_FALSE(Load("absent"));
  EXPECT_FALSE(Load("libm.so.6"));
  EXPECT_FALSE(Load("static"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("libnccl-tuner-absent.so"),
                                     HasSubstr("libm.so.6 exports none of"),
                                     HasSubstr("the main program exports none of")));
}

TEST_F(TunerTest, AFailedInitFallsBack) {
  options_.host_of.assign(13, 0);
  EXPECT_FALSE(Load("v6"));
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("failed to start with error 3")));
}

TEST_F(TunerTest, MinimalPluginPicksRingAndSimple) {
  ASSERT_TRUE(Load("collectives/tuner/plugins/libnccl-tuner-muster-minimal.so"));
  EXPECT_EQ(Choose(""), (Choice{Algorithm::kRing, Protocol::kPipelined, 3}));
}

TEST_F(TunerTest, CsvPluginFollowsItsFile) {
  const std::string plugin = "collectives/tuner/plugins/libnccl-tuner-muster-csv.so";
  setenv("NCCL_TUNER_CONFIG_FILE", "collectives/tuner/plugins/example.csv", 1);
  ASSERT_TRUE(Load(plugin));
  EXPECT_EQ(Choose("", Kind::kAllReduce, 16384), (Choice{Algorithm::kRdh, Protocol::kEager, 1}));
  EXPECT_EQ(Choose("", Kind::kAllReduce, 16385),
            (Choice{Algorithm::kRing, Protocol::kPipelined, 2}));
  EXPECT_EQ(Choose("", Kind::kAllGather), kOwn);  // Its rule is for 16 ranks.
  EXPECT_THAT(warnings_, IsEmpty());

  setenv("NCCL_TUNER_CONFIG_FILE", "absent.csv", 1);
  EXPECT_FALSE(Load(plugin));
  EXPECT_THAT(warnings_, Contains(HasSubstr("absent.csv: No such file")));

  const std::string path = testing::TempDir() + "/rules.csv";
  setenv("NCCL_TUNER_CONFIG_FILE", path.c_str(), 1);
  for (const std::string& bytes : {std::string("a\0l\0", 4), std::string("# caf\xE9\n")}) {
    warnings_.clear();
    std::ofstream(path) << bytes;
    EXPECT_FALSE(Load(plugin));
    EXPECT_THAT(warnings_, Contains(AllOf(HasSubstr(path), HasSubstr("save it as UTF-8"))));
  }
}

TEST(RulesTest, ReadsWhatSpreadsheetsSave) {
  const TuningRule expected{TUNER_ALL_REDUCE, 1024, 1048576, TUNER_RING, TUNER_SIMPLE, 2};
  const std::string plain = "allreduce,1024,1048576,ring,simple,2,-1,-1";
  for (const std::string& file : std::vector<std::string>{
           plain,
           "allreduce\t1024\t1048576\tring\tsimple\t2\t-1\t-1",
           "\uFEFF" + plain + ",,,\r\n,,,,,\r\n",
           "\"# a note, saved by Excel\",,,\r" + plain + " # why; because\r",
           "sep=;\nAllReduce;1024;1048576;Ring;SIMPLE;2;-1;-1",
           R"("all_reduce", "1024","1048576",ring,simple,2,-1,-1)",
           "\tallreduce,\t1024,\t1048576,\tring,\tsimple,\t2,\t-1,\t-1",
           ",allreduce,1024,1048576,ring,simple,2,,-1",
           "Tuning, March\n\nProtocol;Algorithm;Min Bytes;Max Bytes;Collective;nChannels\n" +
               std::string("simple;ring;1024;1048576;allreduce;2"),
       }) {
    const TuningRules parsed = ParseTuningRules(file);
    EXPECT_THAT(parsed.problems, IsEmpty()) << file;
    EXPECT_THAT(parsed.rules, ElementsAre(expected)) << file;
  }
}

TEST(RulesTest, ReportsEachBadRowByLine) {
  const TuningRules parsed = ParseTuningRules(
      "# rules\n"
      "alreduce,0,9,ring,simple,1,-1,-1\n"
      "allreduce,0,1M,ring,simple,1,-1,-1\n"
      "allreduce,0,9,ring\n"
      "allreduce,9,0,ring,simple,1,-1,-1\n"
      "allreduce,0,1.000,ring,simple,1,-1,-1\n"
      "allreduce,0,9,ring,simple,1,-1,-1,-1,#N/A\n"
      "allreduce,0,1.07374E+09,ring,simple,1,-1,-1\r\n"
      "allreduce;0;9;ring;simple;2,0;-1;-1\n"
      "allreduce,0,99999999999999999999,ring,simple,1,-1,-1\n");
  const auto problem = [](const char* line, const char* text) {
    return AllOf(testing::StartsWith(line), HasSubstr(text));
  };
  EXPECT_THAT(parsed.problems,
              ElementsAre(problem("line 2:", "\"alreduce\" is none of broadcast"),
                          problem("line 3:", "max_bytes \"1m\" is not a whole number"),
                          problem("line 4:", "4 cells"), problem("line 5:", "above max_bytes"),
                          problem("line 6:", "digits alone"), problem("line 7:", "regBuff"),
                          problem("line 8:", "digits alone"),
                          problem("line 9:", "channels \"2,0\""), problem("line 10:", "is above")));
  EXPECT_THAT(parsed.rules, IsEmpty());
}

}  // namespace
}  // namespace muster::collectives
