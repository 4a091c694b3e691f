// The parts of ECharts that the report uses. The rest would nearly double its size.
import { BarChart, HeatmapChart, LineChart } from "echarts/charts";
import * as components from "echarts/components";
import { init, use } from "echarts/core";
import { CanvasRenderer } from "echarts/renderers";

use([
  BarChart,
  HeatmapChart,
  LineChart,
  CanvasRenderer,
  components.DataZoomInsideComponent,
  components.DataZoomSliderComponent,
  components.GridComponent,
  components.MarkAreaComponent,
  components.MarkLineComponent,
  components.TooltipComponent,
  components.VisualMapContinuousComponent,
]);
window.echarts = { init };
