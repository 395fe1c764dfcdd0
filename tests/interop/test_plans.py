import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from wideqnn._interop import plans
from wideqnn._interop.plans import PlanCache


def plan_for(cache, angles, structure="circuit", gates=1):
    """The plan is the angles that were built in, with NaN for the free ones."""
    angles = np.array(angles, float)
    return cache.get(structure, angles, lambda free: np.where(free, np.nan, angles), gates)


def test_clifford_angles_stay_constants_until_they_change():
    cache = PlanCache()
    first, free = plan_for(cache, [np.pi / 2, 0.3, 0])
    assert free.tolist() == [False, True, False]
    assert plan_for(cache, [np.pi / 2, 0.4, 0])[0] is first
    assert plan_for(cache, [np.pi / 2, 0.4, np.pi])[1].tolist() == [False, True, True]


def test_weights_that_leave_zero_one_at_a_time_cost_few_plans():
    cache = PlanCache()
    found = [plan_for(cache, np.arange(50) < count)[0] for count in range(50)]
    assert len(set(map(id, found))) <= 5


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.lists(st.sampled_from([0, 0.3, np.pi]), min_size=3, max_size=3), max_size=8))
def test_a_plan_has_this_calls_angles_built_in(calls):
    cache = PlanCache()
    for angles in calls:
        plan, free = plan_for(cache, angles)
        assert np.array_equal(np.where(free, angles, plan), angles)


def test_the_cache_is_bounded_and_keeps_what_is_used():
    cache = PlanCache()
    kept = plan_for(cache, [], "kept")[0]

    def use(structure):
        plan_for(cache, [], structure)
        return plan_for(cache, [], "kept")[0]

    with ThreadPoolExecutor(4) as pool:
        assert all(plan is kept for plan in pool.map(use, range(2 * plans.MOST_PLANS)))
    assert len(cache) == plans.MOST_PLANS
    plan_for(cache, [], "huge", gates=2 * plans.MOST_GATES)
    assert len(cache) == 1
    assert len(pickle.loads(pickle.dumps(cache))) == 0
