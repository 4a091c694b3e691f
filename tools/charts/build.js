// Every report carries the bundle, so the licences go inside it.
import { readFileSync } from "node:fs";
import { build } from "esbuild";

const licences = ["echarts/NOTICE", "echarts/LICENSE", "echarts/licenses/LICENSE-d3", "zrender/LICENSE", "tslib/LICENSE.txt"];
const texts = licences.map((name) => `${name}\n\n${readFileSync(`node_modules/${name}`, "utf8").replaceAll("\r", "")}`);
await build({
  entryPoints: ["echarts.js"],
  outfile: "../../src/morrow/_report/vendor/echarts.min.js",
  banner: { js: `/*! Apache ECharts, as tools/charts builds it.\n\n${texts.join("\n\n")}\n*/` },
  define: { "process.env.NODE_ENV": '"production"' },
  legalComments: "none",
  bundle: true,
  minify: true,
});
