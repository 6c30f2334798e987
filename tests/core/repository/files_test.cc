#include <gmock/gmock.h>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/devices/cpu_budget.h"
#include "core/repository/model_folder.h"
#include "core/repository/model_yaml.h"
#include "tests/support/temp_folder.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Optional;

class FilesTest : public ::testing::Test {
 protected:
  ModelConfig Read(std::string_view yaml) {
    fs::path labels_file;
    return ReadModelYaml(folder_.Write("m.yaml", yaml), labels_file);
  }

  std::string Refusal(std::string_view yaml) {
    try {
      Read(yaml);
    } catch (const Error& error) {
      return error.what();
    }
    return "accepted";
  }

  test::TempFolder folder_;
};

TEST_F(FilesTest, YamlGivesEveryKey) {
  const ModelConfig config = Read(
      "family: YOLO\nlabels: {0: no, 2: 'traffic light'}\ninput_size: [384, 640]\nmin_size: 0\n"
      "max_size: 0900\ncolor: BGR\nmin_score: .4\nnms_iou: 5e-1\nmax_detections: 7\n"
      "device: cuda:1, cpu\nprecision: fp16\nmax_batch: 4\n");
  EXPECT_EQ(config.family, "yolo");
  EXPECT_THAT(config.labels, Optional(ElementsAre("no", "1", "traffic light")));
  EXPECT_EQ(config.input_size, (Size{.width = 640, .height = 384}));
  EXPECT_EQ(config.min_size, 0);
  EXPECT_EQ(config.max_size, 900);
  EXPECT_EQ(config.color, Color::kBgr);
  EXPECT_EQ(config.min_score, 0.4F);
  EXPECT_EQ(config.nms_iou, 0.5F);
  EXPECT_EQ(config.max_detections, 7);
  EXPECT_THAT(config.devices, Optional(ElementsAre("cuda:1", "cpu")));
  EXPECT_EQ(config.precision, Precision::kFp16);
  EXPECT_EQ(config.max_batch, 4);
  EXPECT_FALSE(Read("# nothing yet\n").min_score);
}

TEST_F(FilesTest, YamlMistakesNameTheLineAndTheWayOut) {
  EXPECT_THAT(Refusal("color: rgb\nmin_scor: 1"),
              AllOf(HasSubstr("line 2"), HasSubstr("'min_score'")));
  EXPECT_THAT(Refusal("min_score: 0,5"), HasSubstr("a number from 0 to 1, but got '0,5'"));
  EXPECT_THAT(Refusal("min_score: nan"), HasSubstr("from 0 to 1"));
  EXPECT_THAT(Refusal("max_batch: 2.5"), HasSubstr("whole number"));
  EXPECT_THAT(Refusal("max_batch: 2\nmax_batch: 3"), HasSubstr("twice"));
  EXPECT_THAT(Refusal("device: gpu"), HasSubstr("cuda:N"));
  EXPECT_THAT(Refusal("labels: cat, dog"), HasSubstr("[cat, dog]"));
  EXPECT_THAT(Refusal("labels: [cat"), HasSubstr("not valid YAML"));
  EXPECT_THAT(Refusal("color: rgb\n---\ncolor: bgr"), HasSubstr("one set"));
  EXPECT_THAT(Refusal("labels: [caf\xE9]"), HasSubstr("UTF-8"));
}

TEST_F(FilesTest, FilesSavedOnWindowsReadTheSame) {
  for (const std::string& names : {"caf\u00E9\ndog\n"s, "\uFEFFcaf\u00E9 \r\ndog\r\n\r\n"s,
                                   "\xFF\xFE"
                                   "c\0a\0f\0\xE9\0\r\0\n\0d\0o\0g\0"s,
                                   "\xFE\xFF\0c\0a\0f\0\xE9\0\n\0d\0o\0g"s}) {
    folder_.Write("sub/names.txt", names);
    const ModelConfig config = Read("\uFEFFlabels: sub\\names.txt\r\nmax_batch: 2\r\n");
    EXPECT_THAT(config.labels, Optional(ElementsAre("caf\u00E9", "dog")));
    EXPECT_EQ(config.max_batch, 2);
  }
}

TEST_F(FilesTest, ABlankLineAmongLabelsIsNotGuessedAt) {
  folder_.Write("names.txt", "cat\n\ndog\n");
  EXPECT_THAT(Refusal("labels: names.txt"), HasSubstr("line 2 of 'names.txt' is blank"));
}

TEST_F(FilesTest, AFolderNamesModelsByPathAndPrefersTorchscript) {
  for (const char* file : {"a.pt", "a.torchscript", "a.ts", "a.yaml", "sub/v1.2.pt", "sub/v1.2.ts",
                           ".hidden.ts", ".cache/b.ts", "notes.txt"}) {
    folder_.Write(file, "x");
  }
  fs::create_directory_symlink(folder_.path(), folder_.path() / "sub/loop");
  fs::create_symlink("nowhere", folder_.path() / "dangling.ts");

  const auto models = ScanModels(folder_.path());
  ASSERT_THAT(models, ElementsAre(Key("a"), Key("sub/v1.2")));
  EXPECT_EQ(models.at("a").model.filename(), "a.torchscript");
  EXPECT_EQ(models.at("a").yaml.filename(), "a.yaml");
  EXPECT_EQ(models.at("sub/v1.2").model.filename(), "v1.2.ts");
  EXPECT_THAT(ScanModels(folder_.path() / "a.pt"), ElementsAre(Key("a")));
  EXPECT_THROW(ScanModels(folder_.path() / "absent"), Error);
}

TEST_F(FilesTest, ExtensionsMayBeInCapitals) {
  folder_.Write("Faces.PT", "x");
  const fs::path yaml = folder_.Write("Faces.YAML", "");
  EXPECT_EQ(ScanModels(folder_.path()).at("Faces").yaml, yaml);
}

TEST_F(FilesTest, TheCpuQuotaIsTheTightestOfTheCgroupAndItsAncestors) {
  folder_.Write("proc/self/cgroup", "0::/pods/one\n");
  folder_.Write("sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
  EXPECT_EQ(CgroupCpuQuota(folder_.path()), std::nullopt);
  folder_.Write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  folder_.Write("sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  EXPECT_EQ(CgroupCpuQuota(folder_.path()), 2.5);
}

TEST_F(FilesTest, TheCpuQuotaIsReadFromCgroupV1) {
  folder_.Write("proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n");
  folder_.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  folder_.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CgroupCpuQuota(folder_.path()), std::nullopt);
  folder_.Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(CgroupCpuQuota(folder_.path()), 0.5);
}

TEST(Text, AUsersTextStaysOnOneLineOfValidUtf8) {
  EXPECT_EQ(Quoted("a\nb\x1B[2J\xFF\u00E9"), "'a\\nb\\x1b[2J\uFFFD\u00E9'");
  EXPECT_EQ(ValidUtf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_LT(Quoted(std::string(100'000, 'x')).size(), 200);
}

}  // namespace
}  // namespace boxserve
