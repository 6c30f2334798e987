#include "core/settings/labels.h"

#include <gmock/gmock.h>

#include "core/base/error.h"
#include "tests/support/temp_folder.h"

namespace boxserve {
namespace {

using Labels = std::vector<std::string>;

class LabelFileTest : public ::testing::Test {
 protected:
  Labels Read(std::string_view text) {
    try {
      return LabelsInFile(folder_.Write("names.txt", text));
    } catch (const Error& error) {
      return {"refused", error.what()};
    }
  }

  void ExpectRefusal(std::string_view text, const std::string& cause) {
    EXPECT_THAT(Read(text), ::testing::ElementsAre("refused", ::testing::HasSubstr(cause))) << text;
  }

  test::TempFolder folder_;
};

TEST_F(LabelFileTest, EveryWayOfListingThreeClassesGivesThem) {
  for (const char* text : {
           "cat\nhot dog\nowl",
           "0: cat\n1: hot dog\n2: owl\n",
           "2:owl\n\n0:cat\n1 : hot dog\n",
           "0 cat\n1  hot dog\n2 owl\n",
           "0,cat\n1,hot dog\n2,owl\n",
           "0;cat;;\n1;hot dog;;\n2;owl;;\n;;;\n",
           "0\tcat\n1\thot dog\n2\towl\n",
           "0=cat\n1=hot dog\n2=owl\n",
           "0 - cat\n1 - hot dog\n2 - owl\n",
           "0. cat\n1. hot dog\n2. owl\n",
           "1. cat\n2. hot dog\n3. owl\n",
           "1) cat\n2) hot dog\n3) owl\n",
           "0: 'cat',\n1: \"hot dog\",\n2: owl\n",
           "\"0\",\"cat\"\n\"1\",\"hot dog\"\n\"2\",\"owl\"\n",
           "cat,0\nowl,2\nhot dog,1\n",
           "cat: 0\nhot dog: 1\nowl: 2\n",
           "id,name\n0,cat\n1,hot dog\n2,owl\n",
           "id,name\n0.0,cat\n1.0,hot dog\n2.0,owl\n",
           "0.0,cat\n1.0,hot dog\n2.0,owl\n",
           "Nr;Tier\n0;cat\n1;hot dog\n2;owl\n",
           "sep=;\nClass ID;Class Name\n0;cat\n1;hot dog\n2;owl\n",
           "My classes,,\n,,\nname,color,id\nowl,red,2\ncat,tan,0\nhot dog,red,1\n",
           ",name\n0,cat\n1,hot dog\n2,owl\n",
           "name\tcount\ncat\t2\nhot dog\t0\nowl\t1\n",
           "name,class\nowl,2\ncat,0\nhot dog,1\n",
           "label,description\n0,cat\n1,hot dog\n2,owl\n",
           "class_name\ncat\nhot dog\nowl\n",
           "# Our classes\ncat\nhot dog\nowl\n",
           "cat,\nhot dog,\nowl\n",
           ";cat;\n;hot dog;\n;owl;\n;;\n",
           "\"cat\"\n'hot dog'\n“owl”\n",
           "cat\u00A0\r\r\nhot dog\r\r\nowl\r\r\n",
           "cat,hot dog,owl\n",
           "cat\thot dog\towl\n",
           "- cat\n- hot dog\n- owl\n",
           "[\"cat\", \"hot dog\", \"owl\"]",
           "{0: 'cat',\n 1: 'hot dog',\n 2: 'owl'}\n",
           "{\n\t\"cat\": 0,\n\t\"hot dog\": 1,\n\t\"owl\": 2\n}\n",
           "names:\n0: cat\n1: hot dog\n2: owl\n",
           "train: images\nnc: 3\nnames:\n  0: cat\n  1: hot dog\n  2: owl\n",
       }) {
    EXPECT_EQ(Read(text), (Labels{"cat", "hot dog", "owl"})) << text;
  }
}

TEST_F(LabelFileTest, NamesThatOnlyLookLikeMoreStayAsTheyAre) {
  for (const Labels& names : std::vector<Labels>{
           {"50 km/h", "60 km/h", "stop"},
           {"0 km/h", "30 zone", "50 zone end"},
           {"1", "2", "10"},
           {"0", "1", "2"},
           {"0 fingers", "1 finger", "2 fingers"},
           {"1 star", "2 stars", "3 stars"},
           {"1 cent", "2 cent", "5 cent", "1 euro", "2 euro"},
           {"2 wheeler", "3 wheeler", "bus"},
           {"1 euro"},
           {"10,000 won"},
           {"no limit", "0 km/h"},
           {"4011: banana", "4131: apple"},
           {"0-9", "10-19"},
           {"0 - 9", "10 - 19"},
           {"1:1", "4:3", "16:9"},
           {"0,33 l", "0,5 l", "1,5 l"},
           {"0.5 l", "1.5 l"},
           {"10c", "2d", "3 of clubs"},
           {"class 0", "class 1"},
           {"limit: 30", "limit: 50"},
           {"tench, Tinca tinca"},
           {"tench, Tinca tinca", "goldfish, Carassius auratus"},
           {"label, tag", "box, carton"},
           {"n01440764 tench", "n01443537 goldfish"},
           {"name", "address", "photo"},
           {"12\" pizza", "'90s car", "\"Stop\" sign"},
           {"#", ",", "\"", "'", "-", ";", ":"},
           {"[", "a", ",", "]"},
           {"[background]", "cat, wild", "[other]"},
           {"cat", "cat"},
       }) {
    std::string text;
    for (const std::string& name : names) text += name + "\n";
    EXPECT_EQ(Read(text), names);
  }
}

TEST_F(LabelFileTest, IdsAreTakenAtTheirWord) {
  EXPECT_EQ(Read("1: cat\n3: owl\n"), (Labels{"0", "cat", "2", "owl"}));
  EXPECT_EQ(Read("0 cat\n1 dog\n3 owl\n"), (Labels{"cat", "dog", "2", "owl"}));
  EXPECT_EQ(Read("0,7\n1,3\n"), (Labels{"7", "3"}));
  EXPECT_EQ(Read("0: 50 km/h\n1: tench, Tinca tinca\n"), (Labels{"50 km/h", "tench, Tinca tinca"}));
}

TEST_F(LabelFileTest, QuotesProtectAName) {
  EXPECT_EQ(Read("id,name\n0,\"a, b\"\n1,\"12\"\" pizza\"\n"), (Labels{"a, b", "12\" pizza"}));
  EXPECT_EQ(Read("\"1 way\"\n\"2 lanes\"\n"), (Labels{"1 way", "2 lanes"}));
}

TEST_F(LabelFileTest, WhatIsAmbiguousIsRefusedWithItsLine) {
  ExpectRefusal("0: cat\n1: dog\n1: owl\n", "'dog' on line 2, and as 'owl' on line 3");
  ExpectRefusal("0 cat\n1 dog\n1 owl\n", "class 1 is given twice");
  ExpectRefusal("id,name\n0,cat\n0,dog\n", "class 0 is given twice");
  ExpectRefusal("0: cat\ndog\n2: owl\n", "line 2, 'dog', has no class id");
  ExpectRefusal("0: cat\n1:\n", "line 2, '1:', has no name");
  ExpectRefusal("1 cat\n2 dog\n", "line 1, '1 cat', may start with a class id");
  ExpectRefusal("0,cat,red\n1,dog,tan\n", "Add a header");
  ExpectRefusal("id,name\n0,cat\n1,dog,wild\n", "line 3, '1,dog,wild', has more cells");
  ExpectRefusal("name,color\ncat,red\n,\ndog,tan\n", "line 3 of 'names.txt' is blank");
  ExpectRefusal("cat,\n,\ndog,\n", "line 2 of 'names.txt' is blank");
  ExpectRefusal("cat\n\"dog\nowl\n", "line 2 opens a quote");
  ExpectRefusal("0: cat\n2000000: dog\n", "from 0 to 1000000");
  ExpectRefusal("nc: 3\nnames: [cat, dog]\n", "3 classes, but there are 2 names");
}

}  // namespace
}  // namespace boxserve
