#include "client/formats/literal.h"
#include "client/formats/text/text_table.h"
#include "tests/support/errors.h"
#include "tests/support/random.h"
#include "tests/support/string_sink.h"

namespace gemm::test {
namespace {

using enum ElementType;
using namespace std::string_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

std::string Read(const std::string& text, const TextOptions& options = {}) {
  return AsCsv(ReadTable(text, options).view);
}
std::string Csv(const std::string& text, std::optional<ElementType> type = std::nullopt) {
  return Read(text, {.type = type});
}
std::vector<std::string> Notes(const std::string& text) { return ReadTable(text).notes; }

TEST(TextTable, ReadsAFileHoweverItWasSaved) {
  for (const char* text : {"1,2\n3,4\n",
                           "1,2\n3,4",
                           "1,2\r\n3,4\r\n",
                           "1,2\r3,4\r",
                           "\uFEFF1,2\n3,4\n",
                           "1,2,\n3,4,\n",
                           " 1 , 2\n\n3,\t4 \n\n",
                           "\"1\",\"2\"\n\"3\",\"4\"\n",
                           "# made today\n1,2\n3,4\n",
                           "+1.,2e0\n.3D+01,4.000000000000000000e+00\n",
                           ",,\n1,2,\n3,4,\n,,\n",
                           "1\t2\n3\t4\n",
                           "  1   2\n3\t4\n",
                           "1;2\n3;4\n",
                           "1,0;2,0\n3,0;4,0\n",
                           "% note\n1 2 # first\n3 4\n",
                           "x,y\n1,2\n3,4\n",
                           "sep=;\n1;2\n3;4\n",
                           "Results for 2024, second run\n\nx,y\n1,2\n3,4\n",
                           "a,1,2\nb,3,4\n",
                           ",,x,y\nr1,food,1,2\nr1,ore,3,4\n",
                           "1,2\r\r\n3,4\r\r\n",
                           "name,x,y\na,1,2\n# checked, twice\nb,3,4\n",
                           ",x,y\n,1,2\n,3,4\n",
                           ",0,1\n0,1,2\n1,3,4\n",
                           "x y\na 1 2\nb 3 4\n",
                           "\"\",\"x\",\"y\"\n\"a\",1,2\n\"b\",3,4\n",
                           "\"x, m\",\"y, m\"\n1,2\n3,4\n"}) {
    EXPECT_EQ(Csv(text), "1,2\n3,4\n") << text;
  }
  EXPECT_EQ(Csv(",,x\nr1,food,1\nr1,ore,3\n"), "1\n3\n");
  EXPECT_EQ(Csv("a 1 2\n# checked in 2024\nb 3 4\n"), "1,2\n3,4\n");
  EXPECT_EQ(Csv("0,125;1,5\n2,25;4\n"), "0.125,1.5\n2.25,4\n");
  EXPECT_EQ(Csv("1.234,5;\u22122\n"), "1234.5,-2\n");
  EXPECT_EQ(Csv("1 234,567;2 000\n"), "1234.567,2000\n");
  EXPECT_EQ(Csv("(1+-2j),(-1e-3+-2e+1j)\n"), "1-2j,-0.001-20j\n");
  EXPECT_EQ(Csv("\"1,234.5\",2\n"), "1234.5,2\n");
  EXPECT_EQ(Csv("1.0 + 2.0i   3.0 - 4.0i\n"), "1+2j,3-4j\n");
}

TEST(TextTable, APlainTableOfNumbersNeedsNoFlag) {
  for (const char* text :
       {"0,1,2\n3,4,5\n6,7,8\n", "0,1\n1,0\n", "0,1\n0.5,0.5\n", "1,2,3\n4.5,5.5,6.5\n",
        "1,2\n3.5,4.5\n5.5,6.5\n", "0,0.5\n1,1.5\n2,2.5\n", "0\n0.25\n0.5\n", "100,200\n300,400\n",
        "0,1,2,3,4\n5,6,7,8,9\n", "1990,1995\n2000,2005\n", "1.125,2.375\n", "7\n",
        "1.125,2\n3,4.375\n", "2048,2048\n4096,4096\n", "0,1,2,3,4\n1,0,1,2,3\n2,1,0,1,2\n"}) {
    for (const char separator : {',', '\t', ' '}) {
      std::string saved = text;
      std::ranges::replace(saved, ',', separator);
      EXPECT_EQ(Csv(saved), text) << saved;
    }
  }
  EXPECT_EQ(Csv("0 1 2 3 4\n1 1 1 1 1\n"), "0,1,2,3,4\n1,1,1,1,1\n");
  EXPECT_EQ(Csv("0 1 2\n0 0.5 1\n"), "0,1,2\n0,0.5,1\n");
  EXPECT_EQ(Csv("x,order_total,total_bill\n1,2,3\n"), "1,2,3\n");
  EXPECT_EQ(Csv("a,b\n1,4\n2,5\n3,6\n"), "1,4\n2,5\n3,6\n");
  EXPECT_EQ(Csv("1,2\n3,4\n\n5,6\n"), "1,2\n3,4\n5,6\n");
  EXPECT_EQ(Csv("Run 7\n\n1 2 3\n"), "1,2,3\n");
  EXPECT_EQ(Csv("name,mean,sd\na,1,2\nb,3,4\n"), "1,2\n3,4\n");
  EXPECT_EQ(Csv("name,total\na,1\nb,3\n"), "1\n3\n");
}

TEST(TextTable, NotesWhatItSkips) {
  EXPECT_THAT(Notes("1,2\n3,4\n\n"), ElementsAre());
  EXPECT_THAT(Notes("\"\",\"x\",\"y\"\n\"a\",1,2\n\"b\",3,4\n"),
              ElementsAre(HasSubstr("line 1 as a header"), HasSubstr("row names, such as 'a'")));
  EXPECT_THAT(Notes("Prices\n\n1,2\n"), ElementsAre("skipped line 1 as a title: Prices"));
  EXPECT_THAT(Notes("1,2\n3,4\n,\n"), ElementsAre("skipped rows of empty fields, first at line 3"));
  EXPECT_THAT(Notes("1,2\n3,4,,\n"),
              ElementsAre("skipped empty fields after the last column, first at line 2"));
  EXPECT_THAT(Notes("1,2\n\n3,4\n5,6\n"),
              ElementsAre("skipped blank lines between rows, first at line 2"));
  EXPECT_THAT(Notes("1\n#####\n"), ElementsAre("skipped comments, first at line 2"));
  EXPECT_THAT(Notes("#! FIELDS a\n#2024/01/31\n#I/V curve\n#N M\n1\n"),
              ElementsAre("skipped comments, first at line 1"));
  EXPECT_THAT(Notes(",\n1,2\n"), ElementsAre("skipped rows of empty fields, first at line 1"));
  EXPECT_THAT(Notes("\x1b[2Jx,y\n1,2\n"), testing::Each(testing::Not(HasSubstr("\x1b"))));
}

TEST(TextTable, ColumnsOfWordsAtTheRightAreSkipped) {
  const std::string remarks = "x,y,place\n1,2,Hawaii\n3,4,\n";
  EXPECT_EQ(Csv(remarks), "1,2\n3,4\n");
  EXPECT_THAT(Notes(remarks), Contains(HasSubstr("skipped the column 'place'")));
  std::string late = remarks;
  for (int row = 0; row < 200; ++row) late += "5,6,Fiji\n";
  EXPECT_REFUSED(Csv(late + "7,8,9\n"), "line 204, field 3", "only words");
  EXPECT_REFUSED(Csv(late + "7\n"), "line 204 has 1 number");
  EXPECT_REFUSED(Csv("x,y\n1,a\n3,4\n"), "line 2, field 2");
  EXPECT_REFUSED(Csv("x,y\n1,5 euros\n3,6 euros\n"), "line 2, field 2");
}

TEST(TextTable, ANameMayHoldDigitsAndOtherSeparators) {
  for (const char* text :
       {"Produkt;Preis\nApfel;1,50\nBirne;2,75\n",
        "Liste 2024\nProdukt;Preis\nApfel;1,50\nBirne;2,75\n",
        "Datum;Wert\n2024-01-01;1,5\n2024-01-02;2,75\n",
        "Datum;Wert\n31.01.2024;1,5\n1.2.2024;2,75\n", "Produkt\tPreis\nApfel\t1,50\nBirne\t2,75\n",
        "\tx\nSample 1\t1.5\nSample 2\t2.75\n", "Day\tx\nControl\t1.5\nDay 1\t2.75\n",
        "Date,Value\nJan 5 2024,1.5\nFeb 6 2024,2.75\n",
        "Date;Jan 2024\n5 January 2024;1,5\n6 January 2024;2,75\n", "name,x\na;b,1.5\nc;d,2.75\n",
        "Apfel 1,5\nBirne 2,75\n"}) {
    const bool needs_flag = std::string_view(text).starts_with("Apfel");
    if (needs_flag) {
      EXPECT_REFUSED(Csv(text), "line 1", "--separator comma", "--separator space");
    }
    EXPECT_EQ(needs_flag ? Read(text, {.separator = Separator::kSpaces}) : Csv(text), "1.5\n2.75\n")
        << text;
  }
  EXPECT_EQ(Csv("Item\tAmount\nRent\t1,250.50\nFood\t2,300.75\n"), "1250.5\n2300.75\n");
  EXPECT_EQ(Csv("Date,Value\nJan 5 2024,15\nDay 6,25\n"), "15\n25\n");
  EXPECT_EQ(Csv("a 1 2\nb\t3\t4\n"), "1,2\n3,4\n");
  EXPECT_EQ(Csv("a 1,5 2,5\nb 3 4,5\n"), "1.5,2.5\n3,4.5\n");
}

TEST(TextTable, AHeaderOfNumbersIsNeverSilentlyData) {
  EXPECT_EQ(Csv("\"1\",\"2\"\n5,6\n7,8\n"), "5,6\n7,8\n");
  EXPECT_EQ(Csv("\"7\" \"9\"\n\"1\" 5 6\n\"2\" 7 8\n"), "5,6\n7,8\n");
  for (const char* text : {"Country,2024,2023\nUS,15,25\n", "Country,2020\nUS,1.5\nUK,3.5\n",
                           "name,2021,2022\nA,1850,1900\n", "2021,2022\n2000,2.5\n6.5,1.5\n"}) {
    EXPECT_REFUSED(Csv(text), "line 1 has years", "--skip-lines 1", "--skip-lines 0");
  }
  for (const char* text :
       {"Month,1,2,3\nA,15,25,31\n", "region,1,2\nnorth,120,80\nsouth,30,45\n",
        "cyl,3,4,5\na,1,8,2\nb,2,4,1\n", "size,10,20\nA,3,1\n", "name,0\na,0.5\nb,7.5\n"}) {
    EXPECT_REFUSED(Csv(text), "could be a header", "--skip-lines 1", "--skip-lines 0");
  }
  EXPECT_REFUSED(Csv(",a,a\n,1,2\n0,1.5,2\n1,3.0,4\n"), "line 2", "--skip-lines 2");
  EXPECT_EQ(Read(",a,a\n,1,2\n0,1.5,2\n1,3.0,4\n", {.skip_lines = 2}), "1.5,2\n3,4\n");
  for (const char* text :
       {"0,1\n5,6\n7,8\n", "0\n5\n7\n", "Sales, final\n\n0,1\n14,5\n", "a,1,2\nb,3,4\n"}) {
    EXPECT_THAT(Notes(text), Contains(HasSubstr("names the columns, pass --skip-lines"))) << text;
  }
}

TEST(TextTable, ARowIsNotDroppedForItsLooks) {
  EXPECT_REFUSED(Csv("1,2\n########,5\n3,4\n"), "line 2, field 1");
  EXPECT_REFUSED(Csv("name,a,b\nx,,\ny,1,2\nz,3,4\n"), "line 2, field 2", "empty");
  EXPECT_REFUSED(Csv("name,x\na,about 1.5\nb,4\n"), "line 2, field 2");
  EXPECT_REFUSED(Csv("x\nabout 1.5\n4\n"), "line 2");
  EXPECT_REFUSED(Csv("x\n\uFF11\n4\n"), "line 2");
  EXPECT_REFUSED(Csv("1.5\n\"\"\n2.5\n"), "line 2, field 1", "empty");
  EXPECT_REFUSED(Csv("x\n\"\"\n2.5\n"), "line 2, field 1", "empty");
  for (const std::string row :
       {"% growth,7,8", "% growth,5%,10%", "% growth,7,", "% growth,NA,NA"}) {
    EXPECT_REFUSED(Csv("Item,a,b\nSales,5,6\n" + row + "\nCost,1,2\n"), "line 3", "--comments no");
  }
  EXPECT_REFUSED(Csv("a 1 2\n% growth 3 4\nb 5 6\n"), "line 2", "name in quotes");
  EXPECT_EQ(Csv("a 1 2\n\"% growth\" 3 4\nb 5 6\n"), "1,2\n3,4\n5,6\n");
  EXPECT_EQ(Csv("Item,a,b\nSales,5,6\n\"% growth\",7,8\n"), "5,6\n7,8\n");
}

TEST(TextTable, TotalsAreKnownUnderTheirUsualNames) {
  for (const std::string name : {"Grand Total (EUR)", "Sub-total", "Net total", "Total*", "A Total",
                                 "Total (EUR)", "Gesamtergebnis"}) {
    EXPECT_REFUSED(Csv("name,x\na,1\n" + name + ",1\nb,2\n"), "line 3", "may hold totals");
  }
  EXPECT_REFUSED(Csv("x,y,row_sum\n1,2,3\n"), "'row_sum'", "may hold totals");
}

TEST(TextTable, ARowWithATypoIsNoHeader) {
  for (const std::string typo : {"1O", "l", "x", "1..5", "NA", "5%", "#N/A", "#DIV/0!", "#VALUE!",
                                 "#NAME?", "#WERT!", "#NV"}) {
    EXPECT_REFUSED(Csv(typo + ",2,3\n4,5,6\n"), "line 1, field 1", typo);
    EXPECT_REFUSED(Csv("1,2," + typo + "\n4,5,6\n"), "line 1, field 3", typo);
    EXPECT_REFUSED(Csv("x,y,z\n1," + typo + ",3\n4,5,6\n"), "line 2, field 2", typo);
    EXPECT_REFUSED(Csv("1,2,3\n" + typo + ",5,6\n"), "line 2, field 1", typo);
  }
}

TEST(TextTable, RowNumbersAreNeverSilentlyData) {
  const std::string rows = "1,0.5,7\n2,1.5,8\n3,2.5,9\n";
  EXPECT_THAT(Notes(rows), Contains(HasSubstr("--row-names yes")));
  EXPECT_THAT(Notes("0,5,7\n1,3,8\n2,6,9\n"), Contains(HasSubstr("--row-names yes")));
  EXPECT_REFUSED(Csv("id,x,y\n" + rows), "'id'", "--row-names yes", "--row-names no");
  EXPECT_REFUSED(Read("x,y\n" + rows, {.scope = "b="}), "--row-names b=yes");
  EXPECT_REFUSED(Csv("mpg\tcyl\n4\t21.5\t6\n2\t22.8\t4\n"), "no name", "--row-names yes");
  EXPECT_EQ(Read("id,x,y\n" + rows, {.row_names = 1}), "0.5,7\n1.5,8\n2.5,9\n");
  EXPECT_EQ(Read("id,x,y\n" + rows, {.row_names = 0}), rows);
}

TEST(TextTable, TwoReadingsNameTheFlagThatSettlesThem) {
  EXPECT_REFUSED(Csv("1,234;5\n"), "'1,234' in line 1", "--decimal comma", "--decimal point");
  EXPECT_EQ(Read("1,234;5\n", {.decimal = DecimalMark::kComma}), "1.234,5\n");
  EXPECT_EQ(Read("1,234;5\n", {.decimal = DecimalMark::kPoint}), "1234,5\n");
  EXPECT_THAT(Notes("1.234\t5\n"), Contains(HasSubstr("--decimal comma")));
  EXPECT_REFUSED(Csv("5;3.000\n"), "'3.000' in line 1", "--decimal comma", "--decimal point");
  EXPECT_REFUSED(Read("x,y\n-,kg\n1,2\n3,\n", {.skip_lines = 2}), "line 4, field 2", "empty");
  EXPECT_REFUSED(Csv("x,y\n-,-\n1,2\n"), "--skip-lines 2");
  EXPECT_REFUSED(Csv("1,05\n2,5\n"), "--decimal comma", "--separator comma");
  EXPECT_REFUSED(Csv("1,25\n-0,5\n"), "-0", "--decimal comma");
  EXPECT_EQ(Read("1,05\n2,5\n", {.decimal = DecimalMark::kComma}), "1.05\n2.5\n");
  EXPECT_EQ(Read("1,05\n2,5\n", {.separator = Separator::kComma}), "1,5\n2,5\n");
  const std::string numbered = "0,1,2\n0.5,1.5,2.5\n";
  EXPECT_REFUSED(Csv(numbered), "--skip-lines 1", "--skip-lines 0");
  EXPECT_EQ(Read(numbered, {.skip_lines = 1}), "0.5,1.5,2.5\n");
  EXPECT_EQ(Read(numbered, {.skip_lines = 0}), numbered);
}

TEST(TextTable, NamesWhatIsWrong) {
  EXPECT_REFUSED(Csv("1,,2\n3,4,5\n"), "line 1, field 2", "empty");
  EXPECT_REFUSED(Csv("1\t\t2\n3\t4\t5\n"), "line 1, field 2", "empty");
  EXPECT_REFUSED(Csv("1,2\r\n\r\n3\r\n"), "line 3 has 1 number, but line 1 has 2");
  EXPECT_REFUSED(Csv("1,2\n3,4O\n"), "line 2, field 2: '4O' is not a number");
  EXPECT_REFUSED(Csv("1,5;2.5\n"), "'2.5'", "decimal mark");
  EXPECT_REFUSED(Csv("A =\n\n   1.0e+03 *\n\n  1.0  2.0\n  3.0  4.0\n"), "line 3", "writematrix");
  EXPECT_REFUSED(Csv("[[1. 2.]\n [3. 4.]]\n"), "line 1", "without brackets");
  EXPECT_REFUSED(Csv("1 2 3;\n4 5 6;\n"), "line 1", "semicolon");
  EXPECT_REFUSED(Csv("a,b\n1,2\n3,4\nSource: me\n"), "line 4", "remove it");
  EXPECT_REFUSED(Csv("\xFF\xFE\x31\0,\0"s), "UTF-8");
  EXPECT_REFUSED(Csv("\n\n"), "no numbers");
  for (const char* text : {"name,x,y\n", "x", "\"x\"\t\"y\"\n\n"}) {
    EXPECT_REFUSED(Csv(text), "a header in line 1, and no rows");
  }
  EXPECT_REFUSED(Read("a,1\nb,2\n", {.row_names = 2}), "no field after its row names");
}

TEST(TextTable, ALargeFileKeepsItsOrderAndItsLineNumbers) {
  Random random(3);
  std::string clean;
  std::string saved = "x;y\r\n";
  constexpr int kRows = 150'000;
  for (int row = 0; row < kRows; ++row) {
    const int64_t value = random.Between(1, 1 << 30);
    clean += Cat(value, ".5,", row, ".25\n");
    saved += Cat(value, ",5;", row, ",25\r\n");
  }
  ASSERT_GT(saved.size(), 3'000'000);
  EXPECT_TRUE(Csv(saved) == clean);
  EXPECT_REFUSED(Csv(saved + "1;z\r\n"), Cat("line ", kRows + 2, ", field 2"));
  EXPECT_REFUSED(Csv(saved + "\r\n1;2\r\n3;4\r\n"), Cat("line ", kRows + 2, " is empty"),
                 Cat("[:", kRows, "]"));
}

TEST(TextTable, NumbersKeepTheirValueOrAreRefused) {
  EXPECT_EQ(Csv("9007199254740993,-9223372036854775808", kI64),
            "9007199254740993,-9223372036854775808\n");
  for (const char* text : {"9007199254740993,1", "1 -9007199254740993", "9007199254740993.0,1",
                           "9.007.199.254.740.993;0,5", "9007199254740993,1j"}) {
    EXPECT_REFUSED(Csv(text), "--dtype i64", "--dtype f64");
  }
  EXPECT_REFUSED(ReadLiteral("[9007199254740993]", {}), "--dtype i64");
  EXPECT_EQ(Csv("9007199254740993,1", kF64), "9007199254740992,1\n");
  EXPECT_EQ(Csv("9007199254740994,18446744073709551616,1.1e30,.12345678901234567890123"),
            "9007199254740994,18446744073709551616,1.1e+30,0.12345678901234568\n");
  EXPECT_EQ(Csv("1.270e+02,-128", kI8), "127,-128\n");
  EXPECT_EQ(Csv("2.5D-01,NaN,-Inf,1e-999"), "0.25,nan,-inf,0\n");
  EXPECT_EQ(Csv("1+2j,(1e-3-4e+2j),-2i,5"), "1+2j,0.001-400j,0-2j,5+0j\n");
  EXPECT_EQ(Csv("0.1,19840", kBF16), "0.1,19840\n");
  EXPECT_REFUSED(Csv("128", kI8), "'128' is outside the range of i8");
  EXPECT_REFUSED(Csv("1.5", kI8), "'1.5' is not a whole number");
  EXPECT_REFUSED(Csv("1.00000000000000000001", kI8), "is not a whole number");
  EXPECT_REFUSED(Csv("1e-999", kI8), "is not a whole number");
  EXPECT_REFUSED(Csv("9223372036854775808", kI64), "outside the range");
  EXPECT_EQ(Csv("9007199254740993.0,1.5e1,1200e-2,-0.0", kI64), "9007199254740993,15,12,0\n");
  EXPECT_REFUSED(Csv("1e999"), "outside the range of f64");
  EXPECT_REFUSED(Csv("1e39", kF32), "outside the range of f32");
  EXPECT_REFUSED(Csv("70000", kF16), "outside the range of f16");
  EXPECT_REFUSED(Csv("inf", kF8E4M3), "outside the range");
  EXPECT_REFUSED(Csv("1+2j", kF64), "is complex");
  for (const char* wrong : {"+-1", "0x10", "1e", "--1", "j", "1+j+", "(1+2j", "1_000"}) {
    EXPECT_REFUSED(Csv("1\n"s + wrong), "is not a number");
  }
}

TEST(TextTable, Literals) {
  for (const char* text : {"[1 2; 3 4]", "[1,2;3,4]", "[ 1, 2 ; 3  4; ] ", "[1 2\n3 4]"}) {
    EXPECT_EQ(AsCsv(ReadLiteral(text, {}).view), "1,2\n3,4\n") << text;
  }
  EXPECT_EQ(ReadLiteral("[]", {}).view.spec().rows, 0);
  EXPECT_REFUSED(ReadLiteral("[1 2; 3]", {}), "row 2 has 1 numbers");
  EXPECT_REFUSED(ReadLiteral("[1 - 2]", {}), "'-' is not a number");
  for (const char* wrong : {"[1 2", "[[1,2],[3,4]]", "["}) {
    EXPECT_REFUSED(ReadLiteral(wrong, {}), "[1 2; 3 4]");
  }
}

}  // namespace
}  // namespace gemm::test
