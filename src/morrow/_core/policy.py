"""The limits of a request, and the constants by which a fit holds out, chooses and calibrates.

These act while fitting, so changing one alters no saved model. Each has its reason beside it; the
arenas of docs/benchmarks.md judge them together. A constant that acts inside a model's `predict` is
frozen by that model's `edition`, and lives with the model. One in a stage of `Forecaster.predict` is frozen
by the file format, and lives with the stage.
"""

# Limits: past these, one window no longer fits in a batch.
MAX_HORIZON = 20_000
MAX_CONTEXT = 100_000
MAX_STEPS = 10**9
ANY_CONTEXT = 1024  # a longer one is cut to the longest series, since steps that none has teach nothing
MEMORY_SHARE = 0.5  # of the machine's, for one model: the data and the other candidates need the rest
GRACE_SECONDS = 1.5  # half of the 3 s by which a fit may pass its limit

# Holding out. An eighth of two years is a quarter, and leaves the older rows most of a second year.
HELD_SHARE = 0.12
YEARS_TO_HOLD_ONE = 3.3  # of daily or coarser data: validation then meets every season, and two are left
HELD_HORIZONS = 1.25  # at least, so that there are several origins
VALIDATION_VALUES = 130_000  # every candidate's forecast of them is held, at 80 bytes each
MOST_VALIDATION_VALUES = 400_000  # for long horizons, which would otherwise get too few windows
VALIDATION_WINDOWS = 5_000
VALIDATION_ORIGINS = 400  # more than a year of daily origins

# Erratic series. Ordinary tables, such as the arenas', lose at most one series in a hundred to these.
ERRATIC_RANGE = 10.0  # the roughest stretch over the calmest
ERRATIC_OVER_TYPICAL = 5.0
LARGEST_LOSS_SHARE = 0.05  # of the validation loss for one series, which leaves a grid's busy cells their say
LEAST_LOSS_CAP = 3.0  # ordinary series that one may count for, in a table too small for that share

# Adjusting for outliers and occasions.
ADJUSTING_SECONDS, EFFECTS_COST = 2.5e-7, 3.0  # for a value's outliers; and times that with the effects
ADJUSTING_SHARE, UNHURRIED_SECONDS = 0.2, 300.0  # of the time limit, or of so long where there is none
SUPPORT_CONTEXT = 800  # steps in which a ceiling or a silence shows: of days, last year's too

# Tracking each series: see `Tracking`. Before the arenas' cutoffs it lowered the loss by 2 %.
KEENNESS, TOLERANCE = 8.0, 1.1
GRID_KEENNESS = 3.0  # one cell's newest errors are mostly noise: there, 8 lost 1 to 3 % to this
MOST_TRACKED = 4000  # series; it triples the cost of a forecast
MOST_REFITTED = 10_000  # series, for `auto` to try the members that take a millisecond for each

# Drift: how far out of the fitted range, in widths of it, is worth a warning.
TARGET_DRIFT, COVARIATE_DRIFT = 0.5, 0.25

# Sharing the time.
UPDATE_SHARE = 0.25  # kept for learning from the held-out rows, which are the newest
CLOSED_FORM_SHARE = 0.3  # of what is left, for each; they seldom need it
SCORING_SHARE, SCORING_SECONDS = 0.15, 0.7  # for scoring any other candidate, or at least so long
NETWORK_SECONDS = 3.0  # loading torch and a first few steps
MOST_NETWORKS = 7  # averaging n seeds leaves 1/n of their variance, so more gain next to nothing
NEAR_TERM = 1 / 8  # of a season; so little ahead, the newest steps may say more than earlier cycles do
CLOSE_LOSS = 1.04  # networks this near the best are trained again, as scores vary so much between runs
IMPORTANCE_WINDOWS = 600  # they are forecast again for each covariate
IMPORTANCE_FORECASTS = 1800  # over all the covariates, where there is no time limit

# Scarce data.
FEWEST_WINDOWS = 150  # with fewer to learn from, a network cannot beat the closed forms
FEW_SEASONS, LITTLE_EVIDENCE = 100, 16  # evidence counts independent validation windows
MOST_HEDGE = 0.3  # of the weight, for the adaptive members when there is no evidence at all
LEAST_HEDGE = 0.12  # however much evidence there is

# Weighting, by bagged greedy selection (Caruana et al., 2004).
WEIGHTING_VALUES = 12_000
BAGS, PICKS = 12, 6  # 72 picks resolve weights far finer than the least that is kept
WEIGHT_HALVINGS = 1.0  # of a window's say, from the newest to the oldest
SHOCK = 4.0  # times the loss that a window's intervals promise
SHOCK_SHARE = 0.05  # of the windows may be shocks: where they are common, intervals should allow for them
MEAN_LOSS = 0.4  # makes the mean about a tenth of the loss
MEAN_OUTLIER = 8.0  # root mean squares, up to which its error is squared: a rare sale must count in full
SHARPNESS, SHARPNESS_RANGE = 1.5, (2.0, 7.0)  # at 7, a model 10 % behind the best gets half its prior weight
WEIGHT_DOUBT = 25.0  # with this many independent windows, the evidence and the prior weigh the same
LEAST_WEIGHT = 0.04  # a member with less is not worth running

# A pretrained member, which needs no fit but is dear to run. The figures are from before the arenas' cutoffs.
PRETRAINED_SHARE = 0.5  # of the time for choosing, to score it
PRETRAINED_BLOCKS = 96  # origins of one group; more would mostly overlap
PRETRAINED_WINDOWS = 256  # where there is no time limit
# Its weight before any evidence, for short and for long histories. This beat one weight for all by 0.8 %.
PRETRAINED_PRIOR, PRETRAINED_LENGTHS = (0.45, 0.7), (128, 512)
PRETRAINED_DOUBT = 15.0  # in periods: a sample has few, and the series of one err together
FORECAST_SHARE = 1 / 3  # of the time limit, which a forecast of all the series should not pass
VARIANT_MARGIN = 0.25  # over the root of the periods: the gain to show. A quarter of the context lost 8 %

# Reconciling a hierarchy.
RECONCILING_SHARE, RECONCILING_ORIGINS = 0.12, 12  # of the time, to forecast all the items from so many
RECONCILING_GAIN = 0.995  # the loss that a method must reach, over that of the next simpler one
UNSEEN_SHOCKS = 0.17  # widens aggregates judged on one horizon, which seldom holds a shock shared by all
MINT_RESIDUALS = 120
LEAST_SHRINKAGE = 0.2  # overlapping windows make the correlations look surer than they are

# Calibration.
CALIBRATION_BUCKETS = 5  # of steps ahead, shortest first, since errors grow fastest there
OPTIMISM = 1.04  # a blend is measured on the windows that chose it, and covered 1 to 2 points less later
IGNORANCE = 1.25  # an interval grows by this times the horizon over the history, where there is no evidence
CALIBRATION_VALUES = 20_000
CALIBRATION_DOUBT = 4.0  # lower than for the weights, as one stretch is easier to measure than many
KEPT_ERRORS = 50_000  # they add 100 kB to a model file
