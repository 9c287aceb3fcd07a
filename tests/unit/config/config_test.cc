#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "config/address.h"
#include "config/file.h"
#include "config/settings.h"
#include "config/text.h"
#include "tests/unit/config/load.h"

namespace muster::config {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using namespace std::literals;  // NOLINT(google-build-using-namespace)

std::string Chosen(const InterfaceFilter& filter, const std::string& routed = "") {
  const auto choice = ChooseAddress(HostInterfaces(), filter, routed);
  return choice.ok() ? choice->interface.ip : Message(choice.status());
}

TEST(Address, ParsesHostAndPort) {
  EXPECT_EQ(ParseHostPort(" n1:80 ").value(), (HostPort{"n1", 80}));
  EXPECT_EQ(ToString(ParseHostPort("[::1]", 7).value()), "[::1]:7");
  for (const char* bad :
       {"", "n1", ":80", "n1:0", "n1:65536", "::1:80", "[::1", "[n1]:8", "a b:1"}) {
    EXPECT_FALSE(ParseHostPort(bad).ok()) << bad;
  }
}

TEST(Address, FollowsTheRouteThenPrefersOrdinaryInterfaces) {
  EXPECT_EQ(Chosen({}, "10.1.0.5"), "10.1.0.5");
  EXPECT_EQ(Chosen({}, "::ffff:10.1.0.5"), "10.1.0.5");
  EXPECT_EQ(Chosen({}), "10.0.0.5");
  EXPECT_EQ(Chosen({.family = Family::kIpv6}, "10.0.0.5"), "fd00::5");
}

TEST(Address, KnowsEveryFormOfIfname) {
  EXPECT_EQ(Chosen({.ifname = "eth"}, "10.1.0.5"), "10.0.0.5");
  EXPECT_EQ(Chosen({.ifname = "ib, eth10, eth0"}), "10.2.0.5");
  EXPECT_EQ(Chosen({.ifname = "^eth0,eth1"}), "172.17.0.1");
  EXPECT_EQ(Chosen({.ifname = "^=eth0,eth1"}), "10.2.0.5");
  EXPECT_EQ(Chosen({.ifname = "^docker"}, "10.1.0.5"), "10.1.0.5");
  EXPECT_EQ(Chosen({.ifname = "10.2.0.0/15"}), "10.2.0.5");
  EXPECT_EQ(Chosen({.ifname = "=eth1"}, "fd00::5"), "fd00::5");
  EXPECT_EQ(Chosen({.ip = "10.1.0.5"}, "10.0.0.5"), "10.1.0.5");
  EXPECT_THAT(Chosen({.ifname = "=eth", .source = "HCCL_SOCKET_IFNAME"}),
              AllOf(HasSubstr("HCCL_SOCKET_IFNAME==eth"), HasSubstr("eth0 10.0.0.5")));
}

TEST(Address, PassesOverInterfacesThatLeadNowhere) {
  const std::vector<Interface> interfaces = {
      {.name = "eth0", .ip = "10.0.0.5", .has_carrier = false},
      {.name = "pod0", .ip = "10.9.0.5"},
      {.name = "eth1", .ip = "10.1.0.5", .has_default_route = true}};
  for (const char* list : {"", "eth", "^lo"}) {
    const auto choice =
        ChooseAddress(interfaces, {.ifname = list, .source = "NCCL_SOCKET_IFNAME"}, "");
    EXPECT_EQ(choice.value().interface.name, "eth1") << list;
  }
  EXPECT_FALSE(
      ChooseAddress(interfaces, {.ifname = "eth0", .source = "NCCL_SOCKET_IFNAME"}, "").ok());
  const Settings settings = Load({{"NCCL_SOCKET_FAMILY", "AF_INET6"}});
  EXPECT_THAT(Message(ChooseAddress(interfaces, settings.interface, "").status()),
              HasSubstr("(NCCL_SOCKET_FAMILY)"));
}

TEST(Settings, ReadsDurations) {
  EXPECT_EQ(ParseDuration("90").value(), 90s);
  EXPECT_EQ(ParseDuration("1.5s").value(), 1500ms);
  EXPECT_EQ(ParseDuration("500ms").value(), 500ms);
  EXPECT_EQ(ParseDuration("10 min").value(), 10min);
  EXPECT_EQ(ParseDuration("7d").value(), 168h);
  for (const char* text : {"10mins", "10 Minutes", "10M", "600 secs", "9m 60s", "600000 msec"}) {
    EXPECT_EQ(ParseDuration(text).value(), 10min) << text;
  }
  EXPECT_EQ(ParseDuration("1 day 2hrs").value(), 26h);
  for (const char* bad : {"", "-1", "-1s", "inf", "nan", "1e99", "soon", "1 2", "1 0s", "1h30", "s",
                          "10mi", "10mo", "10minss", "1,5s", "10:00", "00:10:00", "366d"}) {
    EXPECT_FALSE(ParseDuration(bad).ok()) << bad;
  }
  EXPECT_EQ(Load({{"HCCL_EXEC_TIMEOUT", "0"}}).exec_timeout, kYear);
}

TEST(Settings, FollowsPrecedence) {
  Variables environment = {
      {"MUSTER_CONFIG", WriteFile("muster.toml", "connect_timeout = 1\njob = 'file'\n")}};
  EXPECT_EQ(Load(environment).connect_timeout, 1s);
  EXPECT_EQ(Load(environment).job, "file");
  environment.insert({{"HCCL_CONNECT_TIMEOUT", "2"}, {"SLURM_PROCID", "0"}, {"SLURM_JOB_ID", "7"}});
  EXPECT_EQ(Load(environment).job, "7");
  environment["MUSTER_CONNECT_TIMEOUT"] = "";
  EXPECT_EQ(Load(environment).connect_timeout, 2s);
  environment["MUSTER_CONNECT_TIMEOUT"] = "\"3\"\r";
  EXPECT_EQ(Load(environment).connect_timeout, 3s);
  EXPECT_EQ(Load(environment, {{"MUSTER_CONNECT_TIMEOUT", "4"}}).connect_timeout, 4s);
}

TEST(Settings, ANameThatLooksLikeADecimalNeedsNoQuotes) {
  const std::string text =
      "# Zürich\r\ntopology = 1.10\r\n\tjob=20270101.50 # ü\nconnect_timeout = 1_0e1";
  const Settings settings = Load({{"MUSTER_CONFIG", WriteFile("decimals.toml", text)}});
  EXPECT_EQ(settings.topology, "1.10");
  EXPECT_EQ(settings.job, "20270101.50");
  EXPECT_EQ(settings.connect_timeout, 100s);
}

TEST(Settings, FollowsHcclsPrecedence) {
  Variables environment = {
      {"HCCL_IF_IP", "10.0.0.1"}, {"HCCL_SOCKET_IFNAME", "eth"}, {"HCCL_IF_BASE_PORT", "50000"}};
  EXPECT_EQ(Load(environment).interface.source, "HCCL_IF_IP");
  EXPECT_EQ(Load(environment).ports.back(), 50031);
  environment["HCCL_HOST_SOCKET_PORT_RANGE"] = "60000-60001, 61000";
  EXPECT_THAT(Load(environment).ports, ElementsAre(60000, 60001, 61000));
}

TEST(Settings, BadValueNamesItsVariable) {
  const Variables bad = {{"MUSTER_ROOT", "n1"},           {"MUSTER_RANK", "-1"},
                         {"MUSTER_WORLD_SIZE", "0"},      {"MUSTER_JOB", std::string(300, 'j')},
                         {"MUSTER_ATTEMPT", "x"},         {"MUSTER_HOST_ID", std::string(300, 'h')},
                         {"MUSTER_CONNECT_TIMEOUT", "0"}, {"HCCL_EXEC_TIMEOUT", "x"},
                         {"MUSTER_SOCKET_IFNAME", "^"},   {"HCCL_IF_IP", "eth0"},
                         {"HCCL_SOCKET_FAMILY", "4"},     {"MUSTER_PORT_RANGE", "9-1"},
                         {"MUSTER_TRANSPORT", "udp"},     {"MUSTER_ALGO", "tree"},
                         {"MUSTER_RING_ORDER", "0,0"},    {"MUSTER_TOKEN_FILE", "/dev/null"},
                         {"MUSTER_DEBUG", "loud"},        {"MUSTER_CONFIG", "/absent"}};
  for (const auto& [name, value] : bad) {
    EXPECT_THAT(Message(TryLoad({{name, value}}).status()), HasSubstr(name + ": "));
  }
  EXPECT_THAT(Message(TryLoad({{"MUSTER_CONFIG", WriteFile("bad.toml", "\nalgo = 3")}}).status()),
              HasSubstr("bad.toml:2: algo: "));
  const std::string unquoted = WriteFile("unquoted.toml", "\n port_range = 60000-60031");
  EXPECT_THAT(Message(TryLoad({{"MUSTER_CONFIG", unquoted}}).status()),
              testing::ContainsRegex("unquoted.toml:2: .*write port_range = \"...\""));
  EXPECT_THAT(
      Message(TryLoad({{"MUSTER_CONFIG", WriteFile("pasted.toml", "c2VjcmV0==")}}).status()),
      testing::Not(HasSubstr("c2VjcmV0")));
}

TEST(Settings, WarnsOfNcclsValuesAndMisspeltNames) {
  EXPECT_THAT(Load({{"NCCL_DEBUG", "loud"}}).warnings, ElementsAre(HasSubstr("NCCL_DEBUG")));
  EXPECT_THAT(Load({{"NCCL_DEBUG", "VERSION"}, {"MUSTER_WRAPPER", "1"}}).warnings, IsEmpty());
  EXPECT_THAT(Load({{"MUSTER_CONECT_TIMEOUT", "1"}}).warnings,
              ElementsAre(HasSubstr("mean MUSTER_CONNECT_TIMEOUT")));
}

TEST(Settings, WarnsOfWhatItCannotUseAsItWasMeant) {
  const Variables odd = {{"NCCL_COMM_ID", "junk"},
                         {"NCCL_CONF_FILE", "/absent"},
                         {"MUSTER_ATTEMPT", "0"},
                         {"NCCL_SOCKET_IFNAME", "10.1.0.5"}};
  for (const auto& [name, value] : odd) {
    EXPECT_THAT(Load({{name, value}}).warnings, ElementsAre(HasSubstr(name)));
  }
  EXPECT_THAT(Load({{"NCCL_COMM_ID", "junk"}, {"MUSTER_ROOT", "n1:1"}}).warnings, IsEmpty());
  EXPECT_THAT(Load({{"HOME", "/absent"}}).warnings, IsEmpty());
}

TEST(Settings, AnInterfaceOfNcclsThatTheHostLacksGivesWayToTheNextSource) {
  Variables environment = {{"NCCL_SOCKET_IFNAME", "ib0"}};
  EXPECT_EQ(Chosen(Load(environment).interface, "10.1.0.5"), "10.1.0.5");
  environment["MUSTER_CONFIG"] = WriteFile("site.toml", "socket_ifname = '=eth10'\n");
  const Settings settings = Load(environment);
  EXPECT_EQ(Chosen(settings.interface, "10.1.0.5"), "10.2.0.5");
  EXPECT_THAT(settings.warnings, ElementsAre(AllOf(HasSubstr("NCCL_SOCKET_IFNAME: ib0 matches no"),
                                                   HasSubstr("ignoring it"))));
}

TEST(Settings, OnlyAFamilyOfNcclsGivesWayToAnInterfaceThatLacksIt) {
  for (const char* name : {"MUSTER_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) {
    const Settings settings = Load({{name, "eth10"}, {"NCCL_SOCKET_FAMILY", "AF_INET6"}});
    const AddressChoice choice = ChooseAddress(HostInterfaces(), settings.interface, "").value();
    EXPECT_EQ(choice.interface.ip, "10.2.0.5");
    EXPECT_THAT(choice.warning, HasSubstr("NCCL_SOCKET_FAMILY asks for IPv6"));
  }
  EXPECT_THAT(Chosen(Load({{"MUSTER_SOCKET_IFNAME", "eth10"}, {"MUSTER_SOCKET_FAMILY", "AF_INET6"}})
                         .interface),
              HasSubstr("matches no interface"));
}

TEST(Settings, WarnsThatNcclReadsNoSubnet) {
  EXPECT_THAT(Load({{"NCCL_SOCKET_IFNAME", "10.1.0.0/16"}}).warnings,
              ElementsAre(HasSubstr("but NCCL does not")));
}

TEST(Settings, AnAddressStandsForItsInterface) {
  for (const char* name : {"MUSTER_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"}) {
    EXPECT_EQ(Chosen(Load({{name, "10.1.0.5"}}).interface, "10.0.0.5"), "10.1.0.5");
    EXPECT_EQ(Chosen(Load({{name, "=fd00:0:0:0:0:0:0:5"}}).interface, "10.0.0.5"), "fd00::5");
    EXPECT_EQ(Chosen(Load({{name, "^10.0.0.5,eth0"}}).interface, "10.0.0.5"), "10.1.0.5");
  }
}

TEST(Settings, AHugeExecTimeoutIsNever) {
  for (const char* huge :
       {"2147483647", "99999999999999999999", "1e30", "inf", "400d", "9223372036854775807ms"}) {
    EXPECT_EQ(Load({{"MUSTER_EXEC_TIMEOUT", huge}}).exec_timeout, kYear) << huge;
  }
  EXPECT_FALSE(TryLoad({{"MUSTER_EXEC_TIMEOUT", "-1"}}).ok());
}

TEST(Settings, KeepsTheTokenOutOfWhatIsNoted) {
  const Settings settings =
      Load({{"MUSTER_TOKEN_FILE", WriteFile("token", "s3cret\r\n")}, {"MUSTER_ALGO", "Ring"}});
  EXPECT_EQ(settings.token, "s3cret");
  EXPECT_EQ(settings.noted, (Variables{{"MUSTER_ALGO", "Ring"}, {"MUSTER_CONFIG", "/dev/null"}}));
}

Settings WithTokenFile(const std::string& content) {
  return Load({{"MUSTER_TOKEN_FILE", WriteFile("token", content)}});
}

TEST(Settings, ATokenLosesOnlyItsFinalLineEnding) {
  for (const char* same : {"s3cret", "s3cret\n", "s3cret\r\n", "s3cret\r"}) {
    EXPECT_EQ(WithTokenFile(same).token, "s3cret");
    EXPECT_EQ(Load({{"MUSTER_TOKEN", same}}).token, "s3cret");
    EXPECT_THAT(WithTokenFile(same).warnings, IsEmpty());
  }
  for (const std::string& binary : {"\xFF\xFEx\0y\0"s, "a\r\nb"s, "a\nb"s, "\x80 "s}) {
    EXPECT_EQ(WithTokenFile(binary).token, binary);
    EXPECT_THAT(WithTokenFile(binary).warnings, IsEmpty());
  }
  for (const char* padded : {"'s3cret'", " s3cret", "\uFEFFs3cret"}) {
    for (const Settings& settings : {WithTokenFile(padded), Load({{"MUSTER_TOKEN", padded}})}) {
      EXPECT_EQ(settings.token, padded);
      EXPECT_THAT(settings.warnings,
                  ElementsAre(AllOf(HasSubstr("MUSTER_TOKEN"), Not(HasSubstr("s3cret")))));
    }
  }
}

TEST(Files, AreUtf8WithOrWithoutAMarkOrCrlf) {
  for (const char* text : {"café\nb\n", "\uFEFFcafé\r\nb\r\n"}) {
    EXPECT_EQ(ReadTextFile(WriteFile("text", text)).value(), "café\nb\n");
  }
  for (const std::string& other : {"\xFF\xFEx\0"s, "\xFE\xFF\0x"s, "x\0y\0"s, "caf\xE9\n"s}) {
    const std::string path = WriteFile("text", other);
    EXPECT_THAT(Message(ReadTextFile(path).status()),
                AllOf(HasSubstr(path), HasSubstr("save it as UTF-8")));
  }
}

TEST(Files, AreReadUpToALimit) {
  EXPECT_EQ(ReadFile(WriteFile("four", "1234"), 4).value(), "1234");
  EXPECT_TRUE(absl::IsOutOfRange(ReadFile(WriteFile("four", "1234"), 3).status()));
  EXPECT_TRUE(absl::IsOutOfRange(ReadFile("/dev/zero", 100).status()));
  EXPECT_TRUE(absl::IsNotFound(ReadFile("/absent", 100).status()));
  EXPECT_THAT(Message(ReadFile("/", 100).status()), HasSubstr("directory"));
}

TEST(Files, MayBePipesWhoseWriterComesLater) {
  const std::string path = ::testing::TempDir() + "/late";
  ASSERT_EQ(mkfifo(path.c_str(), S_IRWXU), 0);
  const std::jthread writer([&] { std::ofstream(path) << "s3cret\n"; });
  EXPECT_EQ(ReadSecretFile(path).value(), "s3cret");
}

TEST(Settings, ReadsNcclsFileBelowTheEnvironment) {
  WriteFile(".nccl.conf", "NCCL_SOCKET_IFNAME=docker\n");
  Variables environment = {{"HOME", ::testing::TempDir()}};
  EXPECT_EQ(Load(environment).interface.ifname, "docker");
  environment["NCCL_CONF_FILE"] =
      WriteFile("named.conf",
                "# "
                "caf\xE9\r\n#NCCL_DEBUG=TRACE\r\nNCCL_SOCKET_IFNAME==eth0\r\nNCCL_SOCKET_IFNAME="
                "second\r\nMUSTER_JOB=no\r\n");
  const Settings settings = Load(environment);
  EXPECT_EQ(settings.interface.ifname, "=eth0");
  EXPECT_THAT(settings.interface.source, HasSubstr("named.conf"));
  EXPECT_EQ(settings.log_level, LogLevel::kWarn);
  EXPECT_EQ(settings.job, "");
  environment["NCCL_SOCKET_IFNAME"] = "usb";
  EXPECT_EQ(Load(environment).interface.ifname, "usb");
}

TEST(Settings, ReadsALineThatNcclPassesOverAndSaysSo) {
  for (const char* line : {"\xEF\xBB\xBFNCCL_SOCKET_IFNAME=usb\r\n",
                           "export NCCL_SOCKET_IFNAME=usb", "  NCCL_SOCKET_IFNAME = usb\n"}) {
    const Settings settings = Load({{"NCCL_CONF_FILE", WriteFile("odd.conf", line)}});
    EXPECT_EQ(settings.interface.ifname, "usb") << line;
    EXPECT_EQ(settings.noted.at("NCCL_SOCKET_IFNAME"), "usb") << line;
    EXPECT_THAT(settings.warnings, ElementsAre(HasSubstr("but NCCL does not"))) << line;
  }
  const Settings both =
      Load({{"NCCL_CONF_FILE",
             WriteFile("odd.conf", " NCCL_SOCKET_IFNAME=lo\nNCCL_SOCKET_IFNAME=eth\n")}});
  EXPECT_EQ(both.interface.ifname, "eth");
  const std::string utf16("\xFF\xFEN\0C\0", 6);
  EXPECT_THAT(Load({{"NCCL_CONF_FILE", WriteFile("odd.conf", utf16)}}).warnings,
              ElementsAre(HasSubstr("not UTF-8")));
}

TEST(Settings, TakesWhatNcclTakes) {
  for (const char* level : {"VERSION", "WARN", "INFO", "ABORT", "TRACE", "NONE", "abort"}) {
    EXPECT_THAT(Load({{"NCCL_DEBUG", level}}).warnings, IsEmpty()) << level;
  }
  for (const char* list : {"^eth0,^lo", "^eth0,a_name_longer_than_any", "eth1:1", "=eth1,=ib0"}) {
    const Settings settings = Load({{"NCCL_SOCKET_IFNAME", list}});
    EXPECT_THAT(settings.warnings, IsEmpty()) << list;
    EXPECT_EQ(Chosen(settings.interface, "10.0.0.5"), "10.1.0.5") << list;
  }
}

TEST(Settings, ReadsARingAsTopoPrintsIt) {
  for (const char* text : {"2,3,0,1,4", "2-3,0-1,4", "2-3 > 0-1 > 4"}) {
    EXPECT_THAT(Load({{"MUSTER_RING_ORDER", text}}).ring_order, ElementsAre(2, 3, 0, 1, 4));
  }
  for (const char* bad : {"1-2", "0-2,1", "1-0", "0-", "0-9999999", ">"}) {
    EXPECT_FALSE(TryLoad({{"MUSTER_RING_ORDER", bad}}).ok()) << bad;
  }
}

TEST(Settings, RootsRoundTrip) {
  for (const char* text : {"n-1:80", "[::1]:80-83", "musterd://n1:29700"}) {
    EXPECT_EQ(ToString(ParseRoot(text).value()), text);
  }
  EXPECT_EQ(ToString(ParseRoot("musterd://n1").value()), "musterd://n1:29700");
}

}  // namespace
}  // namespace muster::config
