#include <gmock/gmock.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "core/base/error.h"
#include "core/base/strings.h"
#include "core/base/text.h"
#include "core/devices/cpu_budget.h"
#include "core/repository/model_folder.h"
#include "core/settings/model_yaml.h"
#include "tests/support/temp_folder.h"

namespace boxserve {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Key;
using ::testing::Not;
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

TEST_F(FilesTest, UltralyticsKeysAreTakenInAnyCase) {
  const ModelConfig config =
      Read("Names: [cat]\nIMGSZ: [384, 640]\nConf: 0.4\nIoU: 0.5\nmax-det: 7\nMax_Batch: 2\n");
  EXPECT_THAT(config.labels, Optional(ElementsAre("cat")));
  EXPECT_EQ(config.input_size, (Size{.width = 640, .height = 384}));
  EXPECT_EQ(config.min_score, 0.4F);
  EXPECT_EQ(config.nms_iou, 0.5F);
  EXPECT_EQ(config.max_detections, 7);
  EXPECT_EQ(config.max_batch, 2);
  EXPECT_EQ(Read("conf: 0.4\nmin_score: 0.4").min_score, 0.4F);
  EXPECT_THAT(Refusal("conf: 0.4\nmin_score: 0.5"), HasSubstr("twice, first as 'conf' on line 1"));
  EXPECT_THAT(Refusal("names: [a]\nlabels: [b]"), HasSubstr("twice"));
}

TEST_F(FilesTest, ADatasetsYamlGivesItsNames) {
  const std::string dataset =
      "path: C:\\data\ntrain: [a, b]\nval: c\ntest:\nnc: 2\nkpt_shape: [17, 3]\n"
      "roboflow: {version: 1}\ndownload: |\n  print('it\"s')\n";
  for (const char* names :
       {"names: ['cat', 'dog']", "names:\n  1: dog\n  0: cat\n", "names:\n\t0: cat\n\t1: dog",
        "names:\n\u00A0\u00A00:\u00A0cat\n  1: dog", "names:\n- 0: cat\n- 1: dog",
        "names: {cat: 0, dog: 1}", "names: [“cat”, “dog”]", "names: {0: cat, 1: dog, 0: cat}"}) {
    EXPECT_THAT(Read(dataset + names).labels, Optional(ElementsAre("cat", "dog"))) << names;
  }
  EXPECT_THAT(Refusal(dataset + "names: [cat]"),
              AllOf(HasSubstr("line 5"), HasSubstr("2 classes")));
}

TEST_F(FilesTest, AnExportsBatchIsNoSettingButAPersonsIsNotIgnored) {
  EXPECT_FALSE(Read("stride: 32\nbatch: 4\nargs: {conf: 0.9}\n").max_batch);
  EXPECT_THAT(Refusal("batch: 4"), HasSubstr("max_batch"));
}

TEST_F(FilesTest, OnlyANearKeyIsSuggested) {
  EXPECT_THAT(Refusal("imgsize: 640"), HasSubstr("nearest known one is 'imgsz'"));
  for (const char* yaml : {"epochs: 3", "foo: 1"}) {
    EXPECT_THAT(Refusal(yaml), AllOf(HasSubstr("unknown key"), Not(HasSubstr("nearest"))));
  }
}

TEST_F(FilesTest, AClassIdGivenTwiceIsRefused) {
  EXPECT_THAT(Refusal("labels:\n  0: cat\n  1: dog\n  01: owl\n"),
              HasSubstr("'dog' on line 3, and as 'owl' on line 4"));
}

TEST_F(FilesTest, AnUnclosedQuoteIsRefusedAtItsLine) {
  for (const char* yaml : {"labels:\n  - \"cat\n  - dog\n", "labels:\n  0: 'cat\nconf: 0.5\n\n",
                           "color: rgb\nlabels: [cat, \"dog]\n", "labels:\n- 'cat\n- 'dog'\n",
                           "color: rgb\nlabels: 'names.txt\n", "color: rgb\nfamily: \"yolo"}) {
    EXPECT_THAT(Refusal(yaml), AllOf(HasSubstr("line 2"), HasSubstr("not closed"))) << yaml;
  }
  EXPECT_THAT(Read("labels:\n- 'a long\n  name'\n- it's\n").labels,
              Optional(ElementsAre("a long name", "it's")));
}

TEST_F(FilesTest, Utf16HoldsAnyCharacterAndItsDamageIsNoticed) {
  folder_.Write("names.txt", "\xFF\xFE\x3D\xD8\x08\xDC\x2B\x73\x1A");
  EXPECT_THAT(Read("labels: names.txt").labels, Optional(ElementsAre("\U0001F408\u732B")));
  folder_.Write("names.txt", "\xFF\xFE\x3D\xD8\x2B\x73");
  EXPECT_THAT(Refusal("labels: names.txt"), HasSubstr("damaged UTF-16"));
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

TEST_F(FilesTest, AYamlMayCarryTheModelsWholeFileName) {
  const fs::path model = folder_.Write("a.torchscript", "x");
  const fs::path long_name = folder_.Write("a.torchscript.yaml", "");
  const auto files = [&] { return ScanModels(folder_.path()).at("a"); };
  EXPECT_EQ(files().yaml, long_name);
  EXPECT_NO_THROW(RequireOneYaml(files()));

  const fs::path rival = folder_.Write("a.torchscript.yml", "");
  EXPECT_THROW(RequireOneYaml(files()), Error);

  const fs::path short_name = folder_.Write("a.yml", "");
  EXPECT_EQ(files().yaml, short_name);
  EXPECT_THAT(files().unread_yamls, ElementsAre(long_name, rival));
  EXPECT_NO_THROW(RequireOneYaml(files()));

  const fs::path configured = folder_.Write("config/sub/a.torchscript.yml", "");
  EXPECT_EQ(FindModelYaml(folder_.path() / "config", "sub/a", model).yaml, configured);
  EXPECT_EQ(FindModelYaml(folder_.path() / "config", "a", model).yaml, "");
}

TEST_F(FilesTest, AModelDoesNotTakeAnothersYamlNorADatasets) {
  folder_.Write("a.torchscript", "x");
  folder_.Write("a.torchscript.pt", "x");
  const fs::path yaml = folder_.Write("a.torchscript.yaml", "");
  const fs::path dataset = folder_.Write("data.yaml", "");
  const auto models = ScanModels(folder_.path());
  EXPECT_EQ(models.at("a.torchscript").yaml, yaml);
  EXPECT_EQ(models.at("a").yaml, "");
  EXPECT_THAT(models.at("a").unread_yamls, ElementsAre(dataset));
}

TEST_F(FilesTest, WhatCannotBeReadIsReportedAndHidesNothingElse) {
  for (const char* file : {"a.ts", "closed/deep/b.ts", "listed/c.ts"}) folder_.Write(file, "x");
  fs::create_symlink("closed/deep/b.ts", folder_.path() / "link.ts");
  fs::create_symlink("nowhere", folder_.path() / "dangling.ts");
  const auto permit = [&](const char* name, int mode) {
    fs::permissions(folder_.path() / name, static_cast<fs::perms>(mode));
  };
  permit(".", 0755);
  permit("closed", 0);
  permit("listed", 0444);
  std::vector<UnreadablePath> unreadable;
  setfsuid(65534);  // Nothing is closed to root. For other users this does nothing.
  const auto models = ScanModels(folder_.path(), &unreadable);
  setfsuid(geteuid());
  permit("closed", 0755);
  permit("listed", 0755);

  EXPECT_THAT(models, ElementsAre(Key("a")));
  EXPECT_EQ(unreadable.size(), 3);
  const auto kept = [&](const char* model) {
    return std::ranges::any_of(unreadable, [&](const auto& path) { return path.MayHold(model); });
  };
  for (const char* model : {"closed/deep/b", "listed/c", "link"}) EXPECT_TRUE(kept(model)) << model;
  for (const char* model : {"closed", "closed2/b", "dangling"}) EXPECT_FALSE(kept(model)) << model;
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

TEST(Text, NothingInAUsersTextBreaksOrReordersALine) {
  EXPECT_EQ(Printable("\u0085\u009B\u2028\u2029"), R"(\u0085\u009b\u2028\u2029)");
  EXPECT_EQ(Printable("\u202E\u202C\u2066\u2069\u200F\u061C"),
            R"(\u202e\u202c\u2066\u2069\u200f\u061c)");
  const std::string harmless = "\u00A0\u05D0\u2027\u202F\U0001F469\u200D\U0001F692";
  EXPECT_EQ(Printable(harmless), harmless);
}

TEST(Text, HelpersTakeTheWholeTextAndOnlyAscii) {
  EXPECT_EQ(Trim(" \ta b\r\n"), "a b");
  EXPECT_THAT(Trim(" \n"), IsEmpty());
  EXPECT_EQ(Lowercase("AZ@[\u00C9"), "az@[\u00C9");
  EXPECT_THAT(Split("a,,b,", ','), ElementsAre("a", "", "b", ""));
  EXPECT_EQ(ParseNumber<int>("-010"), -10);
  EXPECT_EQ(ParseNumber<double>("5e-1"), 0.5);
  for (const char* text : {"", "1x", " 1", "1.0", "3000000000"}) {
    EXPECT_FALSE(ParseNumber<int>(text));
  }
}

}  // namespace
}  // namespace boxserve
